import contextlib

from kafkalite import Admin
from kafkalite.testing.pool import Pool

SECURED = {"brokers": 1, "security": "SASL_PLAINTEXT"}


def rewrite_users(cluster):
    (cluster.data_dir / "security" / "users.properties").write_text("other=password\n")


def alter_internal_topic(cluster):
    with Admin(cluster.grpc_servers, security=cluster.security) as admin:
        admin.alter_topic_config("__consumer_offsets", {"max.message.bytes": 100})


def test_a_cluster_with_a_lasting_change_is_not_lent_again():
    with contextlib.closing(Pool()) as pool:
        for change in (None, rewrite_users, alter_internal_topic):
            loan = pool.lend(SECURED)
            try:
                if change:
                    change(loan.cluster)
            finally:
                pool.take_back(loan)
            assert loan.cluster.is_closed == bool(change)
