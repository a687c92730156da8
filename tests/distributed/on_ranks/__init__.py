"""Every rank runs every test here. Plain pytest runs them on one rank, and `test_launched.py` on more."""
