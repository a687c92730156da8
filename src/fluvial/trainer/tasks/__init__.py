"""The tasks that a config can name."""

from fluvial.core.namespaces import publish as _publish
from fluvial.trainer.tasks.detection import Detection
from fluvial.trainer.tasks.language import LanguageModelling

_publish(globals())
