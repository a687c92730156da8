"""With this folder on the path, the import of this name turns the aliases on, and gives one."""

from fluvial.mock.switching import take_over

take_over(__name__)
