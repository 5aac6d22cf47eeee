"""name.pdf: the original pages, with an invisible layer of text."""
