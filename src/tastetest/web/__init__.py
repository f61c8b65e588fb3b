"""The page for reading runs. Python works out every figure, and the scripts in `static/` only draw them."""
