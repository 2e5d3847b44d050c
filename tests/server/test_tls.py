"""TLS, proxies and secrets, with real processes on loopback."""

import http.server
import json
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from moorage.client.session import service_url
from moorage.core.errors import Invalid
from moorage.server import admin_env, tls
from moorage.server.service import running
from moorage.server.settings import Settings
from moorage.wire.agent import JoinToken
from moorage.wire.authority import fingerprint_of
from tests.support.clients import Shell
from tests.support.peers import needs_peers
from tests.support.processes import Caller, Process, Site, cli, eventually, free_port

PASSWORD = "a password to look for"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    (folder / "m.toml").write_text(
        f'data = "data"\nlisten = "127.0.0.1:{free_port()}"\ntls_self_made = true\nlog_level = "debug"\n'
        f'mail_url = "mailto://me:mail-s3cret@127.0.0.1:{free_port()}?from=me@example.org"'
    )
    with ExitStack() as processes:
        server = processes.enter_context(
            Process(["serve", "--config", folder / "m.toml"], folder / "serve.log")
        )
        server.until(lambda: "source " in server.log.read_text(), "the service to start")
        site = Site(folder, server, processes)
        site.sim = site.simulate()
        site.json(["user", "add", "ada", "--project", "admin", "--password", PASSWORD])
        yield site


@pytest.fixture
def browser(site):
    strict = ssl.create_default_context(cafile=site.env["OS_CACERT"])
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with httpx2.Client(base_url=site.url, verify=strict, trust_env=False, timeout=60) as client:
        yield client


def log_in_to_the_pages(browser):
    proof = browser.get("/ui/login").text.partition('name="proof" value="')[2].partition('"')[0]
    browser.post("/ui/login", data={"proof": proof, "user": "ada", "password": PASSWORD})
    return browser.get("/ui/account").text.partition('name="proof" value="')[2].partition('"')[0]


def test_a_login_needs_the_fingerprint_once(site, tmp_path):
    def run(line):
        return json.loads(cli(f"{line} --json", {"XDG_CONFIG_HOME": str(tmp_path)}, PASSWORD).out)

    fingerprint = site.env["MOORAGE_FINGERPRINT"]
    assert fingerprint in site.server.log.read_text()
    assert run(f"login {site.url} --user ada")["error"]["code"] == "tls.untrusted"
    in_clear = site.url.replace("https", "http")
    assert run(f"login {in_clear} --user ada --fingerprint {fingerprint}")["error"]["code"] == "tls.not_https"
    assert run(f"login {site.url} --user ada --fingerprint {fingerprint.upper()}")["name"] == "ada"
    assert run("login --user ada") == run("whoami")
    assert run("whoami")["fingerprint"] == fingerprint


@needs_peers
def test_the_stock_client_works_from_admin_env_and_from_a_downloaded_clouds_yaml(site, browser, tmp_path):
    assert Shell(site.data).json("openstack resource provider list --name sim-1")[0]["name"] == "sim-1"

    folder = tmp_path / ".config" / "openstack"
    folder.mkdir(parents=True)
    clouds = browser.post("/ui/account/files/clouds.yaml", data={"proof": log_in_to_the_pages(browser)})
    (folder / "clouds.yaml").write_text(clouds.text)
    (folder / "moorage-ca.pem").write_text(browser.get("/ca.pem").text)
    line = f"unset ${{!OS_@}}; cd {folder}; HOME={tmp_path} openstack --os-cloud moorage token issue"
    assert Shell(site.data).json(line)["project_id"]


def test_cookies_are_secure_and_a_strangers_forwarded_headers_count_for_nothing(site, browser):
    reply = browser.get("/ui/login", headers={"x-forwarded-proto": "http", "x-forwarded-for": "192.0.2.7"})
    assert reply.headers["set-cookie"].startswith("__Host-moorage=")
    assert "Secure" in reply.headers["set-cookie"]
    browser.get("/versions")
    assert "192.0.2.7" not in site.server.log.read_text()


def test_a_guest_starts_over_tls_and_no_secret_reaches_a_log_an_event_or_an_error(site, browser, tmp_path):
    (tmp_path / "user-data").write_text("#cloud-config\npassword: guest-s3cret\n")
    hook = site.json(f"notice add http://127.0.0.1:{free_port()}/hook-s3cret --site")
    mail = site.json("notice add admin@example.org")
    site.add_image()
    site.json(f"book a --gpus 1 --for 1h --image tiny --user-data {tmp_path / 'user-data'}")
    eventually(lambda: site.json("vm show a")["state"] == "running", "the guest to run")
    feed, invitation = site.json("notice calendar")["url"], site.json("host invite")["token"]
    log_in_to_the_pages(browser)
    admin = {"authorization": f"Bearer {site.token}"}
    replies = [
        browser.get(feed),
        browser.post(feed),
        browser.get(f"/v1/me?token={site.token}"),
        browser.post("/v1/login", json={"user": "ada", "password": [PASSWORD]}),
        browser.post("/v1/login", json={"user": "nobody", "password": PASSWORD}),
        browser.post("/identity/v3/auth/tokens", json={"auth": {"identity": {"password": PASSWORD}}}),
        browser.post("/v1/destinations", json={"target": "nonsense://hook-s3cret"}, headers=admin),
        browser.post("/v1/vms", json={"name": "b", "user_data": ["guest-s3cret"]}, headers=admin),
        browser.delete(f"/v1/tokens/{site.token}", headers=admin),
        browser.delete(f"/v1/credentials/{invitation}", headers=admin),
        *(browser.post(f"/v1/destinations/{each['id']}/test", headers=admin) for each in (hook, mail)),
    ]
    assert [reply.is_error for reply in replies] == [False] + [True] * 11
    database = f"postgresql://me:database-s3cret@127.0.0.1:{free_port()}/m"
    refused = cli(["serve", "--data", tmp_path, "--listen", "127.0.0.1:0", "--database", database])
    assert refused.status == 1

    said = [
        *(reply.text for reply in replies),
        *(site.text(f"{line} --json") for line in ("events", "credential list", "notice list")),
        *(process.log.read_text() for process in (site.server, site.sim)),
        refused.out + refused.err,
    ]
    secrets = [
        "s3cret",
        PASSWORD,
        site.token,
        site.env["OS_PASSWORD"],
        invitation,
        JoinToken.decode(invitation).secret,
        feed.rpartition("/")[2].removesuffix(".ics"),
        browser.cookies["__Host-moorage"].partition(".")[2],
        json.loads(next(site.folder.glob("sim-*/sim-1/identity.json")).read_text())["credential"],
    ]
    assert [(secret, text) for secret in secrets for text in said if secret in text] == []


@contextmanager
def impostor(folder, authority):
    """With a certificate of its own, it answers every request with `authority`. Gives its URL and what it heard."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, self.headers["authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write((authority or own.authority).encode())

        do_POST = do_GET

    folder.mkdir()
    own = tls.prepare(Settings(data=folder, tls_self_made=True), "https://127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = own.context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}", heard
        server.shutdown()


@pytest.mark.parametrize(
    ("shows_the_true_authority", "code"), [(False, "tls.wrong_fingerprint"), (True, "tls.untrusted")]
)
def test_an_impostor_hears_no_secret(site, browser, tmp_path, shows_the_true_authority, code):
    with impostor(tmp_path / "i", shows_the_true_authority and browser.get("/ca.pem").text) as (url, heard):
        token = JoinToken.decode(site.json("host invite")["token"]).model_copy(update={"url": url})
        misled = Caller({**site.env, "MOORAGE_URL": url})
        assert misled.error("lease list")["code"] == code
        assert misled.error(f"sim --hardware gpu8 --join {token.encode()}")["code"] == code
    assert set(heard) == {("/ca.pem", None)}


def test_a_restart_renews_the_certificate_under_the_same_fingerprint(tmp_path):
    met = []
    for names in ((), ("lab.example.org",)):
        settings = Settings(data=tmp_path, listen="127.0.0.1:0", tls_self_made=True, tls_names=names)
        with running(settings) as served:
            admin = Caller(admin_env.read(tmp_path))
            met.append((admin.json("whoami")["fingerprint"], ssl.get_server_certificate(address_of(served))))
    (first, old), (second, new) = met
    assert (first == second, old == new) == (True, False)
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in (tls.AUTHORITY, "moorage.db")] == [0, 0]


def address_of(served):
    return "127.0.0.1", int(served.url.rpartition(":")[2])


def certificate(folder, name):
    """As an operator would make one."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab"
    more = ["-addext", f"subjectAltName=DNS:{name}", "-out", cert, "-keyout", key]
    subprocess.run([*line.split(), *more], check=True, capture_output=True)
    return cert, key


def test_a_given_certificate_that_signed_itself_is_pinned_too(tmp_path):
    cert, key = certificate(tmp_path, "localhost")
    with running(Settings(data=tmp_path, listen="localhost:0", tls_cert=cert, tls_key=key)):
        token = JoinToken.decode(Caller(admin_env.read(tmp_path)).json("host invite")["token"])
    assert token.fingerprint == fingerprint_of(cert.read_text())


def test_a_given_certificate_that_no_client_could_use_is_refused(tmp_path):
    (cert, key), (_, other_key) = certificate(tmp_path, "*.example.org"), certificate(tmp_path, "other")
    assert tls.given(Settings(tls_cert=cert, tls_key=key), "https://lab.example.org")
    for files, url, phrase in [
        ((cert, key), "https://lab", r"is for \*.example.org, but clients would be sent to https://lab"),
        ((cert, other_key), "https://lab.example.org", "does not hold its key"),
        ((key, key), "https://lab.example.org", "holds no certificate"),
    ]:
        with pytest.raises(Invalid, match=phrase):
            tls.given(Settings(tls_cert=files[0], tls_key=files[1]), url)


@pytest.mark.parametrize(("proxy", "trusted"), [("127.0.0.0/8", True), ("192.0.2.1", False)])
def test_only_the_named_proxy_is_believed(tmp_path, proxy, trusted):
    listen = f"127.0.0.1:{free_port()}"
    settings = Settings(
        data=tmp_path, listen=listen, behind_proxy=[proxy], public_url="https://lab.example.org"
    )
    with running(settings), httpx2.Client(base_url=f"http://{listen}", trust_env=False, timeout=60) as client:
        cookie = client.get("/ui/login", headers={"x-forwarded-proto": "https"}).headers["set-cookie"]
        guess = {"user": "admin", "password": "wrong"}
        tries = [
            client.post("/v1/login", json=guess, headers={"x-forwarded-for": f"192.0.2.{n}"})
            for n in range(10, 16)
        ]
    assert ("Secure" in cookie, tries[-1].status_code) == ((True, 401) if trusted else (False, 429))


def test_an_address_without_a_scheme_is_spoken_to_in_clear_only_on_this_machine():
    texts = ("localhost:1", "[::1]:1", "127.0.0.1", "lab:8640", "192.0.2.1/", "http://lab")
    assert [service_url(text).partition(":")[0] for text in texts] == [
        *["http"] * 3,
        "https",
        "https",
        "http",
    ]
