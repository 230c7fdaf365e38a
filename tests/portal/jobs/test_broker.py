from kombu import Connection

from portal.jobs.filesystem_transport import Transport


def test_kombu_sends_counts_and_fetches_through_our_filesystem_transport(tmp_path):
    options = {"data_folder_in": tmp_path, "control_folder": tmp_path / "control"}
    with Connection(transport=Transport, transport_options=options) as link, link.SimpleQueue("trial") as queue:
        link.Producer().publish(7, routing_key="trial")
        assert ([path.suffix for path in (tmp_path / "trial").iterdir()], queue.qsize()) == ([".msg"], 1)

        message = queue.get_nowait()
        message.ack()

    assert (message.payload, list(tmp_path.rglob("*.*"))) == (7, [])
