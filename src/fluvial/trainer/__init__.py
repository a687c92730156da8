"""A training loop for any task and any layout, and the `fluvial train` command."""

from fluvial.core.namespaces import publish as _publish
from fluvial.trainer.config import Config, load_config
from fluvial.trainer.groups import get_default_optimizer_params, reduce_param_groups
from fluvial.trainer.hooks import Hook
from fluvial.trainer.loop import Trainer
from fluvial.trainer.task import Task

_publish(globals(), "tasks")
