"""The app of async_client.py as an eval, at the defaults."""

from async_client import ask, right

from tastetest import Eval, main

main(Eval("discount", task=ask, metrics=[right], by="category"))
