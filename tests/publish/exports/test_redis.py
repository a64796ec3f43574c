import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
import redis

from recsys_spark.errors import ConfigError, Failure
from recsys_spark.reader import recommendations
from tests.helpers import documented
from tests.made_up_runs import lists
from tests.processes import free_port, wait_for
from tests.redis_servers import form_cluster, hiding, served, with_replica

ODD_IDS = ["007", "7", 'b, "two"', "视频", "{tag}", "a:b*", "line\nbreak", "popular"]


def versions_with_keys(client):
    return {key.split(":")[2] for key in client.scan_iter("recs:v:*", count=10_000)}


def test_the_reader_gets_each_list_or_the_popular_one(spark, shop, start_redis):
    server = start_redis()
    with pytest.raises(LookupError):
        recommendations(server.client, "7")
    odd = {user: [user, *ODD_IDS] for user in ODD_IDS}
    run = shop.publish(shop.run("a", odd), redis={"url": server.url})

    assert served(redis.Redis.from_url(server.url), odd) == odd
    popular = {"items": ["first", "second"], "scores": [2, 1], "sources": ["popular"] * 2}
    assert recommendations(server.client, "stranger") == popular | {"version": "a"}
    assert {server.client.ttl(key) for key in server.client.keys("*")} == {-1}

    days = [("007", date(2026, 3, 14)), ("7", date(2026, 3, 13))]
    run.write("activity", spark.createDataFrame(days, "user string, last_day date"))
    smaller = {"k": 1, "scores": False, "sources": False, "active_days": 2}
    shop.publish(run, redis={"url": server.url} | smaller)
    assert recommendations(server.client, "007") == {"items": ["007"], "version": "a~2"}
    assert served(server.client, ["7"]) == {"7": ["first"]}


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.slow
def test_two_versions_are_kept_and_rolled_back(shop, start_redis, clustered):
    servers = form_cluster(start_redis) if clustered else [start_redis()]
    kind = redis.RedisCluster if clustered else redis.Redis
    client, export = kind.from_url(servers[0].url, decode_responses=True), {"url": servers[0].url}
    client.set("recs:theirs", "kept")

    for name in "abc":
        shop.publish(shop.run(name, lists(name)), redis=export)

    assert served(client, lists("c")) == lists("c")
    assert all(versions_with_keys(server.client) == {"b", "c"} for server in servers)
    shop.roll_back(redis=export)
    assert (served(client, lists("b")), shop.store.live_id()) == (lists("b"), "b")
    assert client.get("recs:theirs") == "kept"


def test_a_version_that_redis_has_lost_is_written_again(shop, start_redis):
    server = start_redis()
    for name in "ab":
        shop.publish(shop.run(name, lists(name)), redis={"url": server.url})
    server.client.delete(server.client.keys("recs:v:a:users:*")[0])
    shop.roll_back(redis={"url": server.url})
    assert served(server.client, lists("a")) == lists("a")


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_the_estimate_covers_the_real_size_and_no_room_is_refused(shop, start_redis, policy):
    server = start_redis("--maxmemory-policy", policy)
    client, empty = server.client, server.client.info()["used_memory"]
    shop.publish(shop.run("a", lists("a", 2000, 50)), redis={"url": server.url})
    used = client.info()["used_memory"]
    client.config_set("maxmemory", used + (used - empty) * 9 // 10)

    with pytest.raises(Failure, match=r"no room: \d\.\d MB more are needed"):
        shop.publish(shop.run("b", lists("b", 2000, 50)), redis={"url": server.url})

    assert (client.info()["evicted_keys"], versions_with_keys(client)) == (0, {"a"})
    assert (client.get("recs:current"), shop.store.live_id()) == ("a", "a")


def restart(server):
    server.client.save()
    server.stop()
    server.start()


def fill_up(server):
    server.client.config_set("maxmemory", int(server.client.info()["used_memory"] * 1.1))


def evict_others(server):
    server.client.set("cached", "x" * 20_000_000, ex=1000)
    server.client.config_set("maxmemory-policy", "volatile-lru")
    server.client.config_set("maxmemory", 15_000_000)


def delete_a_key(server):
    server.client.delete(server.client.keys("recs:v:b:*")[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (restart, "restarted|failed"),
        (fill_up, "no room"),
        (evict_others, "evicting"),
        (delete_a_key, "has lost"),
    ],
)
def test_trouble_in_mid_export_leaves_the_live_version(shop, start_redis, trouble, message):
    server = start_redis()
    shop.publish(shop.run("a", lists("a")), redis={"url": server.url})
    run, slowly = shop.run("b", lists("b")), {"url": server.url, "max_lists_per_second": 50}

    with ThreadPoolExecutor() as pool, pytest.raises(Failure, match=message):
        export = pool.submit(shop.publish, run, redis=slowly)
        wait_for(lambda: export.done() or "b" in versions_with_keys(server.client))
        trouble(server)
        export.result()

    assert (served(server.client, lists("a")), shop.store.live_id()) == (lists("a"), "a")
    server.client.config_set("maxmemory", 0)
    shop.publish(shop.run("c", lists("c")), redis={"url": server.url})
    assert versions_with_keys(server.client) == {"a", "c"}


def test_passwords_and_tls(shop, start_redis, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key
    server = start_redis(*tls, "--tls-auth-clients", "no", password="p/#@ss")
    url, run = f"rediss://127.0.0.1:{port}", shop.run("a", lists("a"))
    trusting = f"{url}?ssl_ca_certs={certificate}"

    with pytest.raises(Failure, match="certificate"):
        shop.publish(run, redis={"url": url, "password": "p/#@ss"})
    with pytest.raises(ConfigError, match="refused us"):
        shop.publish(run, redis={"url": trusting, "password": "wrong"})
    shop.publish(run, redis={"url": trusting, "password": "p/#@ss"})

    assert served(server.client, lists("a")) == lists("a")


def test_a_prefix_in_other_use_is_refused(shop, start_redis):
    server = start_redis()
    server.client.set("recs:current", "theirs")
    with pytest.raises(ConfigError, match=r"another export\.redis\.prefix"):
        shop.publish(shop.run("a", lists("a")), redis={"url": server.url})
    assert server.client.get("recs:current") == "theirs"


@pytest.mark.slow
def test_the_pointer_waits_for_the_replicas(shop, start_redis, monkeypatch):
    primary, replica = with_replica(start_redis)
    shop.publish(shop.run("a", lists("a")), redis={"url": primary.url})
    assert served(replica.client, lists("a")) == lists("a")

    replica.pause()
    monkeypatch.setattr("recsys_spark.publish.exports.redis.watch.REPLICA_SECONDS", 1)
    with pytest.raises(Failure, match=r"A replica of .* still lacks the new lists"):
        shop.publish(shop.run("b", lists("b")), redis={"url": primary.url})
    assert (primary.client.get("recs:current"), shop.store.live_id()) == ("a", "a")


def test_a_hosted_server_may_leave_fields_out_of_info(shop, start_redis):
    primary, _ = with_replica(start_redis)
    fields = "role: run_id: used_memory: maxmemory: system_memory: evicted_keys: cluster_enabled:"
    run = shop.run("a", lists("a"))
    with hiding(primary, [*fields.split(), "repl_offset:", "state=", "offset="]) as url:
        with pytest.raises(ConfigError, match=r"no memory limit.*export\.redis\.memory_gb"):
            shop.publish(run, redis={"url": url})
        with pytest.raises(Failure, match="no room"):  # for three versions
            shop.publish(run, redis={"url": url, "memory_gb": 0.0002})
        shop.publish(run, redis={"url": url, "memory_gb": 0.001})
    assert served(primary.client, lists("a")) == lists("a")


@pytest.mark.slow
@pytest.mark.parametrize("clustered", [False, True])
def test_the_documented_rights_are_enough(shop, start_redis, clustered):
    servers = form_cluster(start_redis) if clustered else [start_redis()]
    for server in servers:
        server.client.execute_command(*documented("reference/redis.md", "## Rights").split())
    url = servers[0].url + "/2" * (not clustered)
    export = {"url": url.replace("//", "//recsys:PASSWORD@")}

    for name in "abc":
        shop.publish(shop.run(name, lists(name)), redis=export)
    shop.roll_back(redis=export)

    client = (redis.RedisCluster if clustered else redis.Redis).from_url(url)
    assert served(client, lists("b")) == lists("b")
    assert set(client.hkeys("recs:versions")) == {b"b", b"c"}


@pytest.mark.slow
def test_writes_keep_under_the_cap(shop, start_redis):
    """Only a bound from above is tested, which a slow machine cannot break."""
    server, run, rate = start_redis(), shop.run("a", lists("a", 300)), 100
    written = []  # the server's time of each list
    with server.client.monitor() as monitor:
        shop.publish(run, redis={"url": server.url, "max_lists_per_second": rate})
        while not (seen := monitor.next_command())["command"].startswith("SET recs:current"):
            if seen["command"].startswith("HSET recs:v:"):
                written += [seen["time"]] * seen["command"].count("items")

    in_a_second = max(sum(start <= at < start + 1 for at in written) for start in written)
    assert len(written) == 300 and in_a_second <= 1.25 * rate


@pytest.mark.slow
def test_dropped_connections_lose_nothing(shop, start_redis):
    server, run = start_redis(), shop.run("a", lists("a"))
    slowly, dropped = {"url": server.url, "max_lists_per_second": 50}, 0
    with ThreadPoolExecutor() as pool:
        export = pool.submit(shop.publish, run, redis=slowly)
        wait_for(lambda: export.done() or versions_with_keys(server.client))
        for _ in range(3):
            dropped += server.client.client_kill_filter(_type="normal", skipme=True)
            time.sleep(0.5)
        export.result()
    assert dropped >= 2 and served(server.client, lists("a")) == lists("a")
