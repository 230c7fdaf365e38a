"""Django's own sentences that our catalogue translates differently. Naming them here keeps them in the catalogue."""

from django.utils.translation import gettext_noop

# Django's Portuguese hedges the gender with "outro(a)".
gettext_noop("Add another %(verbose_name)s")
gettext_noop("Save and add another")
