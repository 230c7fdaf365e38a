from django.contrib.auth.models import User
from django.db import models


class Tag(models.Model):
    name = models.CharField(max_length=40)
    search_text = models.TextField(unique=True)

    class Meta:
        ordering = ["search_text"]


class Template(models.Model):
    name = models.CharField(max_length=120)


class Agent(models.Model):
    name = models.CharField(max_length=300)
    dedicated = models.BooleanField()
    installed_at = models.DateTimeField(null=True)


class Tenant(models.Model):
    name = models.CharField(max_length=255)
    external_id = models.CharField(max_length=255, null=True, unique=True)
    platform_id = models.CharField(max_length=64, null=True, unique=True)
    domain = models.CharField(max_length=253, blank=True)
    template = models.ForeignKey(Template, models.SET_NULL, null=True)
    agent = models.ForeignKey(Agent, models.PROTECT, null=True)
    first_load = models.BooleanField(default=False)
    state = models.CharField(max_length=20)
    need_codes = models.CharField(max_length=500, blank=True)
    load = models.CharField(max_length=20, default="none")
    cnpj = models.CharField(max_length=14, blank=True)
    owner = models.ForeignKey(User, models.SET_NULL, null=True)
    due = models.DateField(null=True)
    tags = models.ManyToManyField(Tag)
    requested_at = models.DateTimeField()
    credentials_at = models.DateTimeField(null=True)
    provisioned_at = models.DateTimeField(null=True)
    first_load_at = models.DateTimeField(null=True)
    data_confirmed_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)

    def needs(self):
        return self.need_codes.split()

    def next_steps(self):
        return [{"code": code, "detail": code, "field": None} for code in self.needs()]


class Contact(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="contacts")
    name = models.CharField(max_length=150)
    email = models.EmailField()
    phone = models.CharField(max_length=40)


class Note(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="notes")
    text = models.TextField()
    written_at = models.DateTimeField(auto_now_add=True)


class Variable(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="variables")
    key = models.CharField(max_length=255)
    value = models.TextField(null=True)
    secret = models.BooleanField()
    ask_customer = models.BooleanField(default=False)
