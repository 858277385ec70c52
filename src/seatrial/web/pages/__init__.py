"""The web interface."""

from starlette.routing import BaseRoute

ROUTES: list[BaseRoute] = []
