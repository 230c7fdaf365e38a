"""The actions of commands. They are declared here, since a web process never loads a command but must name them."""

from django.utils.translation import gettext_lazy as _

from portal.audit.trail import action

BACKED_UP = action("portal.backed_up", _("Took a backup"))
RESTORED = action("portal.restored", _("Restored a backup"))
KEYS_ROTATED = action("portal.keys_rotated", _("Rotated the encryption keys"))
PLATFORM_MOVED = action("portal.platform_moved", _("Changed the platform's address"))
