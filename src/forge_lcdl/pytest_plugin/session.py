"""Which of the plugin's parts this process needs."""

import pytest

from forge_lcdl._config import BenchmarkRunConfig, given_options
from forge_lcdl.pytest_plugin.activation import is_controller
from forge_lcdl.pytest_plugin.collection import Collection
from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.pytest_plugin.manifest import ControllerLink, mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.runtest import Running


def register_plugins(config: pytest.Config) -> Collection:
    with mistakes_as_usage_errors():
        options = BenchmarkRunConfig(**given_options(config.option, "lcdl_"))
        link: ControllerLink
        if hasattr(config, "workerinput"):
            from forge_lcdl.pytest_plugin.xdist.distribution import RemoteController

            link = RemoteController(config)
        else:
            link = controller = Controller(config, options)
            config.pluginmanager.register(controller, "lcdl-controller")
            if is_controller(config):
                from forge_lcdl.pytest_plugin.xdist.distribution import Distribution

                config.pluginmanager.register(Distribution(config, controller), "lcdl-distribution")
        collection = Collection(config, options, link)
    config.pluginmanager.register(collection, "lcdl-collection")
    config.pluginmanager.register(Running(collection), "lcdl-running")
    return collection
