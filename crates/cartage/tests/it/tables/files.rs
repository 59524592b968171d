use super::*;

#[test]
fn a_csv_as_people_save_it_gives_the_same_rows_or_names_its_fault() {
    let world = World::new();
    let database = postgres(
        "create table t (id int primary key, paid_on date, amount numeric, note text); insert into t values (1, '2024-03-25', 1.5, 'a;b'), (2, null, 20, '')",
    );
    let spellings = [
        "id,paid_on,amount,note\n1,2024-03-25,1.50,a;b\n2,,20,\"\"\n",
        "\u{feff}Payments;;;\r\n\r\nID;Paid On;Amount;NOTE;\r\n1;25.03.2024;1.5;\"a;b\";\r\n;;;;\r\n2;;2e1;\"\";\r\n",
        "id, paid_on, amount, note\n1, 2024-03-25, 1.5, a;b\n2, , 20, \"\"\n",
        "Exported on 1 April, by the bank\nnote\tid\tpaid_on\tamount\na;b\t 1 \t3/25/2024\t1.5\n\"\"\t2\t\"\"\t20",
    ];
    for text in spellings {
        world.write("t.csv", text);
        world.run(&format!("table diff t.csv {database}")).gives(0, "same=2");
    }
    let faults = [
        ("1,2024-03-25,1.5,a,b\n2,,20,x\n3,,1,x\n", "line 2: cell 5 has no name"),
        ("1,,1,x\n\n2,2024-03-25\n", "line 4: fewer cells"),
        ("1,,1,x\n2,,1,\"open\n", "line 3: a quoted cell is not closed"),
        ("1,01/02/2024,1.5,a;b\n", "could have the day or the month first"),
    ];
    for (rows, message) in faults {
        world.write("t.csv", format!("id,paid_on,amount,note\n{rows}"));
        assert_ne!(world.run(&format!("table diff t.csv {database}")).says(message).code, Some(0));
    }
}

#[test]
fn other_tools_read_our_parquet_and_we_read_theirs() {
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let duckdb = |query: &str| Run::of(world.tool("duckdb", "-csv -noheader -c").arg(query)).exits(0).stdout;
    duckdb(
        "copy (select i as id, (i / 4)::decimal(30, 2) as n, '00000000-0000-0000-0000-000000000001'::uuid as u, i::ubigint as ub,
                      timestamptz '2024-01-01 00:00:00+08' as at_, [i, null] as list, {'a': 'x'} as nested, i % 2 as part from range(5) as r (i))
         to 'theirs' (format parquet, partition_by part, compression zstd)",
    );
    world.run(&format!("table copy theirs {target} --table t --key id")).gives(0, "copied=5");
    assert_eq!(
        target.run("select * from t where id = 3"),
        "3\t0.75\t00000000-0000-0000-0000-000000000001\t3\t2023-12-31 16:00:00+00\t[3, null]\t{\"a\": \"x\"}\t1"
    );
    world.run(&format!("table copy {target} ours")).gives(0, "copied=5");
    assert_eq!(
        duckdb("select sum(n), typeof(min(u)), min(epoch(at_)), min(nested->>'a') from 'ours/t/*.parquet'"),
        "2.50,UUID,1704038400.0,x\n"
    );
}

#[test]
fn a_dump_is_not_replaced_unasked_and_one_that_is_not_whole_is_not_read() {
    let (world, source) = (World::new(), filled(Service::Postgres, 2000));
    let line = format!("table copy {source} dump --batch-rows 100 --job job");
    let running = world.start(&format!("{line} --max-rate 400"));
    wait_until(|| status(&world, "job")["items"].as_u64() > Some(0));
    drop(running);
    world.run(&format!("table diff dump {source}")).exits(1).says("never finished");
    world.run(&line).gives(0, "copied=2000");
    world.run(&line).exits(2).says("--overwrite");
    source.run("delete from t where id > 1200");
    world.run(&format!("{line} --overwrite")).gives(0, "copied=1200");
    world.run(&format!("table diff dump {source}")).gives(0, "same=1200");
    std::fs::remove_file(world.path(&format!("dump/{}", world.names("dump").pop().unwrap()))).unwrap();
    world.run(&format!("table diff dump {source}")).exits(1).says("written in 3 parts, and has 2");
}

#[test]
fn a_hot_table_and_its_cold_history_are_one_source() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let (hot, target, cold) = (filled(Service::Postgres, 100), Database::on(Service::Mysql), bucket.url("history/"));
    world.run(&format!("table copy {hot} {cold}")).exits(0);
    hot.run("delete from t where id <= 60; update t set v = 'new' where id = 61; insert into t values (101, 'v101')");
    world.run(&format!("table copy {hot} {cold} {target}")).gives(0, "copied=141");
    assert_eq!(target.run("select count(*), max(case when id = 61 then v end) from t"), "101\tnew");
    world.run(&format!("table diff {cold} {hot} {target} --batch-rows 1")).gives(0, "same=101");
    world.run(&format!("table copy {hot} {cold} all.csv")).gives(0, "copied=101");
    world.run(&format!("table diff all.csv {target}")).gives(0, "same=101");
    target.run("delete from t where id = 5; update t set v = 'v61' where id = 61");
    world.run(&format!("table diff {hot} {cold} {target} --repair")).gives(0, "repaired=2 same=99");
    world.run(&format!("table diff {hot} {cold} {target}")).gives(0, "same=101");
}

#[test]
fn json_lines_of_mixed_shapes_lose_nothing() {
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    world.write("in.jsonl", "{\"id\": 1, \"n\": 0.12345678901234567890123, \"o\": {\"a\": []}}\n\n{\"id\": 2, \"n\": 2}\n{\"id\": 3, \"n\": \"3\"}\n");
    world.run(&format!("table copy in.jsonl {target} --key id")).gives(0, "copied=3");
    assert_eq!(
        target.run("select n, _rest from \"in\" order by id"),
        "0.12345678901234567890123\tNULL\n2\tNULL\nNULL\t{\"n\": {\"S\": \"3\"}}"
    );
    world.run(&format!("table copy {target} out.jsonl")).gives(0, "copied=3");
    world.run("table diff in.jsonl out.jsonl --key id").gives(0, "same=3");
}
