from portal.accounts import people
from portal.audit.trail import Actor
from portal.ops.management.commands import createsuperuser


class Command(createsuperuser.Command):
    help = "Give a person a new password, and print it once."

    def save_password(self, username: str, password: str) -> None:
        people.set_password(people.get_by_username(username), password, Actor.command())
