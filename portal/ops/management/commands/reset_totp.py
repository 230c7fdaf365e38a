from typing import Any

from portal.accounts import people
from portal.audit.trail import Actor
from portal.ops.management.commands import createsuperuser


class Command(createsuperuser.Command):
    help = "Forget a person's authenticator app and recovery codes, and sign them out."

    def handle(self, *args: Any, username: str, **options: Any) -> None:
        people.reset_totp(people.get_by_username(username), Actor.command())
        self.stdout.write(f"{username} can now sign in with the password, and set up a new app.")
