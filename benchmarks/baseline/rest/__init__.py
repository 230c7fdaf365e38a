"""A stock Django REST framework API with the fields of ours. Its own tables slow no other baseline."""
