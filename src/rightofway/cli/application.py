"""The application with all of its commands."""

from rightofway.cli.commands import app
from rightofway.cli.pretrain import pretrain
from rightofway.cli.sweep import sweep

__all__ = ["app"]

app.command(sweep, sort_key=3.5)
app.command(pretrain, sort_key=7)
