from django.db import models


class Tenant(models.Model):
    name = models.CharField(max_length=255)
    external_id = models.CharField(max_length=255, unique=True)
    state = models.CharField(max_length=20, default="queued")
    token = models.CharField(max_length=255, blank=True)

    def __str__(self):
        return self.name


class File(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE)
    name = models.CharField(max_length=255)
    size = models.BigIntegerField()
    origin = models.CharField(max_length=10, choices=[(each, each) for each in ("api", "hec", "dw", "etl")])
    public = models.BooleanField()
    uploader = models.CharField(max_length=255)
    created_at = models.DateTimeField()

    class Meta:
        ordering = ["-created_at"]


class Upload(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE)
    file = models.FileField()
