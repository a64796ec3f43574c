"""The Kubernetes recipe against a real API server.

No node runs containers here, so each test ends the driver's pod as a kubelet would report it.
"""

import json
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from tests.helpers import ROOT, documented, write
from tests.processes import LOOPBACK, Job, free_port, wait_for

pytestmark = pytest.mark.cluster

USUAL = "spark-kubernetes-driver"


class Kubernetes:
    def __init__(self, folder, programs, environment):
        self.folder, self._programs, self.url = folder, programs, f"https://127.0.0.1:{free_port()}"
        self.environment = environment | {
            "KUBECONFIG": str(folder / "config"),
            "PATH": f"{environment['PATH']}:{programs}",
        }
        cluster = {"server": self.url, "certificate-authority": str(folder / "apiserver.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "test-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        write(folder / "config", yaml.safe_dump(config))
        write(folder / "tokens.csv", "test-token,admin,1,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", folder / "key.pem"], check=True)

    def start(self, stack):
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = {"listen-client-urls": store, "advertise-client-urls": store}
        etcd |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers}
        api = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "secure-port": self.url.rpartition(":")[2],
            "endpoint-reconciler-type": "none",
            "watch-cache": "false",  # it needs a newer etcd than conda-forge's
            "cert-dir": self.folder,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": "key.pem",
            "service-account-signing-key-file": "key.pem",
        }
        started = []
        for name, options in (
            ("etcd", etcd | {"initial-cluster": f"default={peers}"}),
            ("kube-apiserver", api),
        ):
            flags = (f"--{key}={value}" for key, value in options.items())
            started.append(Job(self.folder, self._programs / name, *flags))
            stack.callback(started[-1].kill)
        wait_for(lambda: self.kubectl("get", "--raw", "/readyz") == "ok", 60, 0.5)
        assert all(each.listens_on() <= LOOPBACK for each in started)
        self.kubectl("create", "namespace", "recs")

    def kubectl(self, *arguments):
        command = self._programs / "kubectl", "--namespace", "recs", *arguments
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory, fetched, environment):
    folder = tmp_path_factory.mktemp("kubernetes")
    cluster = Kubernetes(folder, fetched(".cluster/programs/bin"), environment)
    with ExitStack() as stack:
        cluster.start(stack)
        yield cluster


@pytest.mark.parametrize(
    ("driver", "recipe", "container"),
    [*((status, status, USUAL) for status in (0, 2, 3)), ("deleted", 1, USUAL), (0, 0, "job")],
)
def test_the_recipe_ends_as_the_driver_does(kubernetes, tmp_path, driver, recipe, container):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    text = documented("reference/deployment.md", "**Kubernetes**")
    text = text.replace("https://api-server:443", kubernetes.url).replace("YOUR_IMAGE", "image")
    statuses = {container: driver}
    if container != USUAL:
        statuses = {"before": 143, container: driver, "sidecar": 143}
        names = container, "before", "sidecar"
        spec = {"containers": [{"name": name, "image": "image"} for name in names]}
        template = yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "spec": spec})
        flag = f"spark.kubernetes.driver.podTemplateFile={write(tmp_path / 'pod.yaml', template)}"
        text = text.replace("--driver-memory", f"--conf {flag} --driver-memory")
    submission = Job(tmp_path, "sh", "-ec", text, env=kubernetes.environment)
    try:
        submission.wait_until_said("Waiting for application")
        pod = kubernetes.kubectl("get", "pods", "--output", "name").strip()
        if driver == "deleted":
            kubernetes.kubectl("delete", pod)
        else:
            states = [
                {"name": name, "state": {"terminated": {"exitCode": code}}}
                for name, code in statuses.items()
            ]
            status = {"phase": "Failed" if driver else "Succeeded", "containerStatuses": states}
            patch = json.dumps({"status": status})
            assert kubernetes.kubectl("patch", pod, "--subresource", "status", "--patch", patch)
        submission.ends_with(recipe, 60)
    finally:
        submission.kill()
        kubernetes.kubectl("delete", "pods", "--all")

    account = "--as", "system:serviceaccount:recs:recsys-spark"
    assert kubernetes.kubectl("auth", "can-i", "create", "pods", *account) == "yes\n"
    assert kubernetes.kubectl("auth", "can-i", "get", "secrets", *account) == "no\n"
