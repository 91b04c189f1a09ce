"""Clusters that need their clients to sign in."""

import ssl

from harness.clusters import HOST, Kafka, Plait
from harness.connection import Connection
from harness.processes import run

PASSWORD = "correct-horse-battery"


def sign_in(connection, user):
    connection.ask("SaslHandshake", 1, {"Mechanism": "PLAIN"})
    reply = connection.ask("SaslAuthenticate", 2, {"AuthBytes": f"\0{user}\0{PASSWORD}".encode()})
    assert reply["ErrorCode"] == 0, reply
    return connection


class SecuredPlait(Plait):
    """Set up by `plait secure`. `user` is who its own connections sign in as."""

    user = "admin"

    @property
    def secure(self):
        return self.folder / "secure"

    def flags(self, node):
        if not self.secure.exists():
            self.secure.mkdir()
            (self.secure / "admin.password").write_text(PASSWORD)
            run([self.program, "secure", "--dir", self.secure, *[HOST] * len(self.nodes)])
        return [f"--config={self.secure}/node{node}/plait.toml"]

    def connect(self, node=None):
        tls = ssl.create_default_context(cafile=self.secure / "ca.pem")
        return sign_in(Connection((HOST, self.ports[node or min(self.running)]), tls), self.user)

    def cli(self, *words, stdin=""):
        options = {
            "url": f"https://{self.http[1]}",
            "ca-file": self.secure / "ca.pem",
            "user": "admin",
            "password-file": self.secure / "admin.password",
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        return run([self.program, *words, *flags], stdin).stdout


class SecuredKafka(Kafka):
    """It has the users `admin` and `ann`."""

    user = "admin"

    def settings(self):
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in ("admin", "ann"))
        module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        return {
            "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.plaintext.plain.sasl.jaas.config": (
                f'{module} username="admin" password="{PASSWORD}" {users};'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:admin;User:ANONYMOUS",
        }

    def connect(self, node=None):
        return sign_in(super().connect(node), self.user)
