"""Results in words and pictures: for the terminal, Markdown and the web page."""
