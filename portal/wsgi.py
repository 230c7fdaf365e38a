from django.core.wsgi import get_wsgi_application
from django.db import connections

from portal.cli import starting
from portal.core import pooling

# On this exit code gunicorn stops, rather than start the worker again for ever.
with starting(exit_code=3):
    application = pooling.pool_requests(get_wsgi_application())

    from portal.crypto import installation

    installation.verify()
    installation.note_start()
    connections.close_all()
