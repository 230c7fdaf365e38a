from typing import Any

from portal.access import people
from portal.audit.trail import Actor
from portal.management.commands import createsuperuser


class Command(createsuperuser.Command):
    help = "Give a person a new password, and print it once."

    def handle(self, *args: Any, username: str, **options: Any) -> None:
        password = people.new_password()
        people.set_password(people.named(username), password, Actor.command())
        self.stdout.write(f"Password: {password}   (shown only this once)")
