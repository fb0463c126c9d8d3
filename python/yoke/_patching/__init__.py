"""`yoke.patch()` and `yoke run`, which give an unchanged script yoke's classes."""
