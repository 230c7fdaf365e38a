from argparse import ArgumentParser
from typing import Any

from portal.accounts import people
from portal.audit.trail import Actor
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    """Replaces Django's command, which prompts and leaves no audit event."""

    help = "Add an administrator, and print their password once."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")

    def handle(self, *args: Any, username: str, **options: Any) -> None:
        password = people.new_password()
        self.save_password(username, password)
        self.stdout.write(f"Password: {password}   (shown only this once)")

    def save_password(self, username: str, password: str) -> None:
        people.add_administrator(username, password, Actor.command())
