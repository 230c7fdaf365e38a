"""The open points that the check can try without harm. Each is a statement that turns out true or false."""

from django.utils.translation import gettext_lazy as _

from portal.upstream.findings import PUT_MERGES

POINTS = {
    "list_paged": _("The list of tenants comes in pages."),
    "lists_external_id": _("A listed tenant shows its external_id."),
    "lists_token": _("A listed tenant shows its whole Tenant Token."),
    "lists_agent": _("A listed tenant shows its agent."),
    "lists_creation_time": _("A listed tenant shows when it was created."),
    "lists_status": _("A listed tenant shows a status."),
    "lists_variables": _("A listed tenant shows its variables."),
    "clocks_agree": _("The platform's clock is within 30 seconds of ours."),
    "put_stores_variables": _("Changing variables works as the portal sends it."),
    "put_keeps_identity": _("Changing variables keeps the tenant's name, domain and external_id."),
    "put_hides_secrets": _("A secret variable cannot be read back."),
    "put_stores_overrides": _("A value for one agent is stored and listed."),
    PUT_MERGES: _("Changing one variable keeps the others, with their secrets and values for one agent."),
    "confirm_repeats": _("An upload can be confirmed twice."),
    "presign_makes_new_file": _("Starting an upload under a name in use makes a new file, and spares the old one."),
    "link_opens": _("A signed link opens a file whose name has accents, spaces and “#”."),
    "patch_sets": _("Making a private file private leaves it private."),
    "replace_keeps_id": _("A replaced file keeps its id and name."),
    "replace_keeps_public": _("A replaced public file stays public."),
    "replace_keeps_links": _("A signed link made before a replacement opens the new content."),
    "delete_repeats": _("A deleted file is gone, and deleting it again is harmless."),
}
# The portal works with either answer to the others.
RELIED_ON = {"put_stores_variables", "put_keeps_identity", "link_opens", "replace_keeps_id", "delete_repeats"}
