import trustme

# The second has all that SCRAM, JAAS and properties files must escape, and what SASLprep would change.
USERS = {"alice": "alice-s3cret", "b,o=b": 'p "a\\ss=:#é\ufb01'}


def strangers_files(directory):
    """Another authority, and a client's certificate from it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := directory / "other-ca.pem")
    issued = authority.issue_cert("client.invalid").private_key_and_cert_chain_pem
    issued.write_to_path(certificate := directory / "other-client.pem")
    return str(ca), str(certificate)


def logs_of(cluster):
    return "".join(broker.log_file.read_text() for broker in cluster.brokers)
