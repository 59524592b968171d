use std::io::Write;

use serde_json::{Value, json};
use testkit::{Bucket, MIB, Service, bytes, generator, http::Server, md5_hex};

use crate::world::*;

fn group(plan: &Value, table: &str, name: &str) -> (u64, u64) {
    let found = plan[table].as_array().unwrap().iter().find(|group| group["name"] == name);
    let group = found.unwrap_or_else(|| panic!("no {name} in {}", plan[table]));
    (group["items"].as_u64().unwrap(), group["bytes"].as_u64().unwrap())
}

fn class_of(bucket: &Bucket, key: &str) -> String {
    bucket.call("HEAD", key, "", &[], "").header("x-amz-storage-class").unwrap_or("STANDARD").into()
}

#[test]
fn a_plan_counts_and_prices_the_source_and_copies_nothing() {
    let (world, from) = World::with_bucket(Service::Moto);
    from.enable_versioning();
    for (key, size) in [("logs/a", 7), ("logs/a", 100), ("logs/b", 200), ("clash", 1), ("clash/inner", 1)] {
        from.put(key, bytes(1, size));
    }
    from.put_with("cold/c", bytes(1, 1000), &[("x-amz-storage-class", "STANDARD_IA")]);
    let class = |gib_month: f64, minimum_bytes: u64| json!({ "gib_month": gib_month, "minimum_bytes": minimum_bytes });
    let providers = json!({
        "old": { "egress_per_gib": 1u64 << 30, "classes": { "STANDARD": class(1.0, 1 << 30), "STANDARD_IA": class(10.0, 1 << 30) } },
        "new": { "classes": { "STANDARD": class(2.0, 1 << 29) } },
    });
    world.write(
        "prices.json",
        json!({ "format": 1, "date": "2026-01-01", "currency": "EUR", "providers": providers }).to_string(),
    );
    let options = "--prices prices.json --src-provider old --dst-provider new --deadline 10s --rate 50B/s";
    let run = world.run(&format!("plan {} out --job j {options}", from.url(""))).says("a file and a folder");
    let plan = &run.lines("plan")[0];
    assert_eq!(run.summary()["outcomes"], json!({ "planned": 4, "problem": 1 }));
    assert_eq!((group(plan, "by_prefix", "logs/"), group(plan, "by_class", "STANDARD_IA")), ((2, 300), (1, 1000)));
    assert_eq!(plan["old_versions"], json!({ "items": 1, "bytes": 7 }));
    let cost = |name: &str| plan["costs"][name].as_f64().unwrap();
    assert_eq!([cost("egress"), cost("month_before"), cost("month_after")], [1301.0, 13.0, 4.0]);
    assert_eq!(plan["forecast"]["workers"], 3);
    assert!(!world.path("out/logs").exists());
}

#[test]
fn a_flat_prefix_is_listed_in_ranges_that_miss_and_repeat_nothing() {
    let server = Server::start(generator::answer);
    let relay = testkit::latency::relay(&server.url, std::time::Duration::from_millis(50));
    let world = World::at(&relay);
    let run = world.run("plan s3://keys-60000/ s3://sink/ --job j --wave-objects 25000").gives(0, "planned=60000");
    let waves: Vec<_> =
        run.lines("wave").iter().map(|wave| (wave["items"].clone(), wave["first_key"].clone())).collect();
    assert_eq!(
        waves,
        [(25_000, 0), (25_000, 25_000), (10_000, 50_000)]
            .map(|(items, first)| (json!(items), json!(generator::key(first))))
    );
}

#[test]
fn waves_run_as_chosen_and_one_with_a_problem_holds_back_the_next() {
    let (world, to) = World::with_bucket(Service::Minio);
    (0..6).for_each(|n| world.write(&format!("src/{n}"), bytes(n, 1000)));
    assert_eq!(world.run(&format!("plan src {} --job j --wave-size 2000", to.url(""))).exits(0).summary()["waves"], 3);
    world.write("src/unplanned", "later");
    world.run("copy --plan j --wave 4").exits(2).says("the plan has 3");
    world.run("copy --plan j --wave 1").gives(0, "copied=2");
    assert_eq!(to.keys(), ["0", "1"]);
    to.put("3", "someone else's");
    world.run("copy --plan j").exits(1).says("wave 2 has problems");
    assert_eq!(to.keys(), ["0", "1", "2", "3"]);
    to.delete("3");
    assert_eq!(world.run("retry j").exits(0).summary()["waves_done"], 3);
    assert!(to.contents().into_iter().eq(world.tree("src").into_iter().take(6)));
}

#[test]
fn an_inventory_report_takes_the_place_of_the_listing() {
    let (world, from) = World::with_bucket(Service::Minio);
    for key in ["data/b", "data/a b+c", "data/not-in-the-report"] {
        from.put(key, "12345");
    }
    let rows =
        ["data/b,true,false", "data/b,false,false", "data/a+b%2Bc,true,false", "data/x,true,true", "other,true,false"];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    rows.iter().for_each(|row| writeln!(gzip, "\"{}\",{row},\"5\",\"2025-01-01T00:00:00.000Z\"", from.name).unwrap());
    let data = gzip.finish().unwrap();
    let manifest = json!({
        "sourceBucket": from.name, "fileFormat": "CSV", "fileSchema": "Bucket, Key, IsLatest, IsDeleteMarker, Size, LastModifiedDate",
        "files": [{ "key": "reports/data/0.csv.gz", "MD5checksum": md5_hex(&data) }],
    });
    from.put("reports/day/manifest.json", manifest.to_string());
    from.put("reports/data/0.csv.gz", &data[..data.len() - 1]);
    let line = format!("plan {} out --job j --inventory {}", from.url("data/"), from.url("reports/day/manifest.json"));
    world.run(&line).exits(1).says("does not match the manifest's MD5");
    from.put("reports/data/0.csv.gz", &data);
    assert_eq!(world.run(&line).gives(0, "planned=2").lines("plan")[0]["old_versions"]["items"], 1);
    world.run("copy --plan j").gives(0, "copied=2");
    assert_eq!(world.names("out"), ["a b+c", "b"]);
}

#[test]
fn the_first_rule_that_fits_gives_the_class_and_an_access_makes_an_object_young() {
    let (world, to) = World::with_bucket(Service::Moto);
    for (name, size) in [("old", 9 * MIB), ("old-small", 10), ("old-but-read", 50_000), ("old.log", 10)] {
        world.write(&format!("src/{name}"), bytes(1, size));
        world.set_time(&format!("src/{name}"), 1_000_000_000_000);
    }
    world.write("access.csv", "Key;Last Access\nold;2002-01-01\nold-but-read;2100-01-01\n");
    let rules = "--class DEEP_ARCHIVE,older=180d,larger=40KB --class GLACIER,match=*.log --class STANDARD_IA";
    world.run(&format!("plan src {} --job j --access-log access.csv {rules}", to.url(""))).gives(0, "planned=4");
    world.run("copy --plan j").gives(0, "copied=4");
    let classes = ["old", "old-small", "old-but-read", "old.log"].map(|key| class_of(&to, key));
    assert_eq!(classes, ["DEEP_ARCHIVE", "STANDARD_IA", "STANDARD_IA", "GLACIER"]);
    world.run("release j").gives(0, "released=4");
    world.run(&format!("copy {} back --restore --restore-poll 1s", to.url(""))).gives(0, "copied=4");
    assert!(world.read("back/old") == bytes(1, 9 * MIB));
}

#[test]
fn an_access_log_that_matches_no_key_is_refused() {
    let world = World::new();
    world.write("src/a", "a");
    world.write("access.csv", "key,last_access\nelsewhere/a,2026-01-01\n");
    world.run("plan src out --job j --access-log access.csv").exits(2).says("none of the source's keys");
}

#[test]
fn an_inventory_in_parquet_gives_exact_locks() {
    let (world, from) = World::with_bucket(Service::Minio);
    from.put("a+b", "12345");
    let row = format!(
        "select '{}' as bucket, 'a+b' as key, 5::bigint as size, '2020-01-01'::timestamp_ms as last_modified_date, \
         'ON' as object_lock_legal_hold_status",
        from.name
    );
    Run::of(world.tool("duckdb", "-c").arg(format!("copy ({row}) to '0.parquet'"))).exits(0);
    let manifest =
        json!({ "sourceBucket": from.name, "fileFormat": "Parquet", "files": [{ "key": "data/0.parquet" }] });
    world.write("manifest.json", manifest.to_string());
    let run = world.run(&format!("plan {} out --job j --inventory manifest.json", from.url(""))).gives(0, "planned=1");
    assert_eq!(run.lines("plan")[0]["locked"], json!({ "items": 1, "bytes": 5 }));
    world.run("copy --plan j").gives(0, "copied=1");
}

#[test]
fn a_restore_that_takes_a_while_is_asked_for_once_and_waited_for() {
    let (world, bucket) = World::with_bucket(Service::Moto);
    bucket.put_with("k", "cold", &[("x-amz-storage-class", "DEEP_ARCHIVE")]);
    let (asked, (sender, requests)) = (std::sync::OnceLock::new(), std::sync::mpsc::channel());
    let slow = Server::proxy(&bucket.endpoint, move |request, pass| {
        let is_thawing = asked.get().is_some_and(|asked: &std::time::Instant| asked.elapsed().as_secs() < 3);
        match &*request.method {
            "POST" => (asked.get_or_init(std::time::Instant::now), sender.send(()), pass(request)).2,
            "HEAD" if is_thawing => pass(request).with("x-amz-restore", "ongoing-request=\"true\""),
            "GET" if is_thawing && !request.is_listing() => {
                testkit::http::Response::s3_error(403, "InvalidObjectState")
            }
            _ => pass(request),
        }
    });
    world
        .run(&format!("copy {} out --src-endpoint {} --restore --restore-poll 1s", bucket.url(""), slow.url))
        .gives(0, "copied=1");
    assert_eq!((requests.try_iter().count(), world.read("out/k")), (1, b"cold".to_vec()));
}
