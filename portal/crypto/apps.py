from django.apps import AppConfig


class CryptoConfig(AppConfig):
    name = "portal.crypto"
    # Tables and migrations go by the label.
    label = "vault"
