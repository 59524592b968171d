use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use base64::Engine;
use serde_json::json;
use testkit::{
    DynamoTable,
    http::{Request, Response, Server},
};

use super::*;

fn item(id: u32, text: &str) -> Value {
    json!({ "id": { "N": id.to_string() }, "v": { "S": text } })
}

fn is(request: &Request, operation: &str) -> bool {
    request.header("x-amz-target").is_some_and(|target| target.ends_with(operation))
}

#[test]
fn numbers_sets_bytes_and_maps_are_exact_through_every_endpoint() {
    let source = DynamoTable::create(Service::Dynalite, &[("pk", "S"), ("sk", "B")]);
    let values = [
        json!({ "N": "1234567890123456789012345678901234567.8" }),
        json!({ "N": "-0.00000000000000000000000000000000000001" }),
        json!({ "S": "5" }),
        json!({ "NULL": true }),
        json!({ "NS": ["1.5", "99999999999999999999999999999999999999"] }),
        json!({ "M": { "a": { "L": [{ "BS": ["AA=="] }, { "SS": ["", "x"] }, { "BOOL": false }] } } }),
    ];
    for (index, value) in values.iter().enumerate() {
        source.put(json!({ "pk": { "S": format!("k{index}") }, "sk": { "B": "AP8=" }, "v": value, "doc": { "M": { "n": { "N": "1" } } } }));
    }
    let world = World::at(&source.endpoint);
    let places = [
        DynamoTable::named(Service::Dynalite).to_string(),
        Database::on(Service::Postgres).to_string(),
        "a.parquet".into(),
        "jsonl".into(),
        "csv".into(),
    ];
    for place in places {
        let (back, format) =
            (DynamoTable::named(Service::Dynalite), if place.contains(['.', ':']) { "parquet" } else { &place });
        world.run(&format!("table copy {source} {place} --format {format} --batch-rows 2")).gives(0, "copied=6");
        world.run(&format!("table diff {source} {place}")).gives(0, "same=6");
        world.run(&format!("table copy {place} {back}")).gives(0, "copied=6");
        assert_eq!(source.items(), back.items(), "{place}");
    }
}

#[test]
fn items_that_are_there_stay_and_those_that_do_not_fit_are_refused() {
    for service in [Service::Dynalite, Service::Moto] {
        let source = postgres(
            "create table t (id int primary key, v text, n numeric); insert into t values (1, 'a', null), (2, 'b', null), (3, 'c', 1e38 + 1), (4, 'd', 1.50)",
        );
        let (world, target) = (World::at(&service.endpoint()), DynamoTable::create(service, &[("id", "N")]));
        [item(1, "a"), item(2, "mine")].into_iter().for_each(|item| target.put(item));
        world
            .run(&format!("table copy {source} {target}"))
            .gives(1, "conflict=1 copied=1 failed=1 present=1")
            .says("38 digits");
        target.put(json!({ "id": { "N": "4" }, "v": { "S": "d" }, "n": { "S": "1.5" }, "more": { "BOOL": true } }));
        let run = world.run(&format!("table diff {source} {target}")).exits(1);
        assert_eq!(exceptions(&run), ["different t id=2: v", "different t id=4: more, n", "missing t id=3"]);
    }
}

#[test]
fn throttling_and_unprocessed_items_only_slow_it_down() {
    let (source, target) = (filled(Service::Postgres, 300), DynamoTable::create(Service::Dynalite, &[("id", "N")]));
    target.put(item(1, "old"));
    let (count, name) = (AtomicU32::new(0), target.name.clone());
    let proxy = Server::proxy(&target.endpoint, move |request, pass| match count.fetch_add(1, SeqCst) % 3 {
        0 => Response::new(400, r#"{"__type":"a#ProvisionedThroughputExceededException"}"#),
        1 if is(request, "BatchWriteItem") => {
            let mut body: Value = serde_json::from_slice(&request.body).unwrap();
            let writes = body["RequestItems"][&name].as_array_mut().unwrap();
            let left = writes.split_off(1);
            pass(
                &Request { body: body.to_string().into(), ..request.clone() }
                    .with("content-length", &body.to_string().len().to_string()),
            );
            Response::new(
                200,
                if left.is_empty() { json!({}) } else { json!({ "UnprocessedItems": { &name: left } }) }.to_string(),
            )
        }
        _ => pass(request),
    });
    World::at(&proxy.url).run(&format!("table copy {source} {target} --overwrite")).gives(0, "copied=300");
    World::at(&target.endpoint).run(&format!("table diff {source} {target}")).gives(0, "same=300");
}

#[test]
fn a_shard_is_read_only_after_its_parent() {
    let (source, target) =
        (DynamoTable::create(Service::Moto, &[("id", "N")]), DynamoTable::create(Service::Moto, &[("id", "N")]));
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let proxy = Server::proxy(&source.endpoint, move |request, pass| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        let page = |text: &str, next: Value| {
            let change = json!({ "SequenceNumber": text, "Keys": { "id": { "N": "1" } }, "NewImage": item(1, text) });
            json!({ "Records": if text.is_empty() { vec![] } else { vec![json!({ "eventName": "MODIFY", "dynamodb": change })] }, "NextShardIterator": next })
        };
        let reply = match body["ShardIterator"].as_str() {
            _ if is(request, "DescribeStream") && body["ExclusiveStartShardId"].is_null() => {
                json!({ "StreamDescription": { "Shards": [{ "ShardId": "a-child", "ParentShardId": "parent" }], "LastEvaluatedShardId": "a-child" } })
            }
            _ if is(request, "DescribeStream") => {
                json!({ "StreamDescription": { "Shards": [{ "ShardId": "parent", "ParentShardId": "trimmed" }] } })
            }
            _ if is(request, "GetShardIterator") => json!({ "ShardIterator": body["ShardId"] }),
            Some("parent") => page("", "parent-2".into()),
            Some("parent-2") => page("older", Value::Null),
            Some("a-child") => page("newer", "end".into()),
            Some(_) => page("", "end".into()),
            None => return pass(request),
        };
        log.lock().unwrap().extend(body["ShardIterator"].as_str().map(String::from));
        Response::new(200, reply.to_string())
    });
    let _running = follow(&World::at(&proxy.url), &format!("{source} {target}"));
    wait_until(|| target.items() == [item(1, "newer")]);
    assert_eq!(asked.lock().unwrap()[..3], ["parent", "parent-2", "a-child"]);
}

/// Writes an export as DynamoDB lays it out. One with a `from` is incremental.
fn export(world: &World, id: &str, from: Option<&str>, to: &str, lines: &[Value]) {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    lines.iter().for_each(|line| std::io::Write::write_all(&mut packer, format!("{line}\n").as_bytes()).unwrap());
    let (folder, data) =
        (if from.is_some() { "AWSDynamoDB".into() } else { format!("AWSDynamoDB/{id}") }, packer.finish().unwrap());
    let entry = |name: &str, content: &[u8], count: usize| {
        let (key, md5) =
            (format!("exports/{folder}/data/{name}.json.gz"), hex::decode(testkit::md5_hex(content)).unwrap());
        world.write(&key, content);
        json!({ "itemCount": count, "md5Checksum": base64::engine::general_purpose::STANDARD.encode(md5), "dataFileS3Key": key }).to_string()
    };
    world.write(
        &format!("exports/AWSDynamoDB/{id}/manifest-files.json"),
        [entry(id, &data, lines.len()), entry(&format!("{id}-empty"), b"", 0)].join("\n"),
    );
    let mut summary = json!({ "itemCount": lines.len(), "tableArn": "arn:aws:dynamodb:us-east-1:0:table/pay", "outputFormat": "DYNAMODB_JSON", "exportFromTime": from });
    summary[if from.is_some() { "exportToTime" } else { "exportTime" }] = to.into();
    world.write(&format!("exports/AWSDynamoDB/{id}/manifest-summary.json"), summary.to_string());
}

#[test]
fn exports_full_and_incremental_are_a_source_and_are_checked() {
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let key = |id: u32| json!({ "id": { "N": id.to_string() } });
    export(&world, "full", None, "2026-01-01T00:00:00Z", &[1, 2, 3].map(|id| json!({ "Item": item(id, "a") })));
    let changes = [
        json!({ "Keys": key(1), "OldImage": item(1, "a") }),
        json!({ "Keys": key(2), "NewImage": item(2, "b") }),
        json!({ "Keys": key(4), "NewImage": item(4, "c") }),
    ];
    export(&world, "changes", Some("2026-01-01T00:00:00Z"), "2026-01-02T00:00:00Z", &changes);
    world.run(&format!("table copy exports {target} --key id")).gives(0, "copied=5 deleted=1");
    assert_eq!(target.run("select id, v from pay order by id"), "2\tb\n3\ta\n4\tc");
    world.run(&format!("table diff exports/AWSDynamoDB/changes exports/AWSDynamoDB/full {target}")).gives(0, "same=3");

    export(&world, "late", Some("2026-01-03T00:00:00Z"), "2026-01-04T00:00:00Z", &[]);
    world.run(&format!("table diff exports {target}")).exits(2).says("no export has the changes from 2026-01-02");
    world.write("exports/AWSDynamoDB/full/data/full.json.gz", "");
    world.run(&format!("table diff exports/AWSDynamoDB/full {target}")).exits(1).says("checksum");
}

#[test]
fn an_export_is_the_backfill_only_if_the_stream_has_all_that_came_after() {
    let (source, target) = (DynamoTable::create(Service::Moto, &[("id", "N")]), Database::on(Service::Postgres));
    let (world, line) = (World::at(&source.endpoint), format!("{source} {target} --from-export exports --table t"));
    source.put(item(1, "streamed"));
    let rows = [1, 2].map(|id| json!({ "Item": item(id, "exported") }));
    export(&world, "full", None, "2020-01-01T00:00:00Z", &rows);
    world.run(&format!("table copy {line} --follow")).exits(2).says("older than what the stream keeps");
    export(&world, "full", None, &jiff::Timestamp::now().to_string(), &rows);
    let _running = follow(&world, &line);
    await_rows(&target, "select v from t order by id", "streamed\nexported");
}
