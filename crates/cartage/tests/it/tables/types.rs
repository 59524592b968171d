//! Every type through every endpoint, and the values that a target cannot hold.

use super::*;

pub const POSTGRES_SCHEMA: &str = r#"
    create type mood as enum ('ok', 'it''s bad'); create domain positive as int check (value > 0);
    create table every (
      id serial primary key, b bool default true, s smallint, big bigint, n numeric, fixed numeric(20, 4), r real, d float8,
      t text default 'x', vc varchar(9), c char(4), bin bytea, u uuid, day date, clock time, ts timestamp, tz timestamptz default now(),
      j json, jb jsonb, list int[], span interval, ip inet, m mood, p positive, twice int generated always as (s * 2) stored);"#;

pub const POSTGRES_ROWS: &str = r#"
    insert into every (b, s, big, n, fixed, r, d, t, vc, c, bin, u, day, clock, ts, tz, j, jb, list, span, ip, m, p) values
      (false, -32768, 9223372036854775807, 12345678901234567890.123456789012345678, -0.0001, 0.1, 0.36640625,
       e'tab\t"quote" \\ line\nü🙂', '', 'ab', '\x00ff5c', '00000000-0000-0000-0000-0000000000ff', '0001-01-01', '23:59:59.999999',
       '2024-02-29 01:02:03.000004', '1969-12-31 23:59:59.5+08', '{"b": 1, "a": [null]}', '{"n": 1.50, "s": "é"}', '{1,NULL}',
       '1 year -2 days', '10.0.0.1', 'it''s bad', 7),
      (null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null),
      (true, 0, -1, 0, 100, -1e-20, 1e100, 'NULL', ' a ', '', '', null, '9999-12-31', '00:00', null, null, '"text"', 'null', '{}', '0', '::1/64', 'ok', 1);"#;

pub const MYSQL_SCHEMA: &str = "
    create table every (
      id int unsigned auto_increment primary key, tiny tinyint default 3, um mediumint unsigned, sm mediumint, ub bigint unsigned,
      n decimal(40, 10), f float, d double, vc varchar(20) default 'it''s', l varchar(5) character set latin1, c char(4), t text,
      bin binary(4), vb varbinary(9), bl blob, bits bit(10), y year, day date, clock time(6), dt datetime(3),
      ts timestamp(6) null default current_timestamp(6), j json, e enum('a', 'b''c'), st set('x', 'y', 'z'), twice int as (tiny * 2), key (vc, tiny));";

pub const MYSQL_ROWS: &str = r#"
    insert into every (tiny, um, sm, ub, n, f, d, vc, l, c, t, bin, vb, bl, bits, y, day, clock, dt, ts, j, e, st) values
      (-128, 16777215, -8388608, 18446744073709551615, -123456789012345678901234.0000000001, 16777216, 0.1, 'a''\\:b?', 'é€', 'ab', '🙂\n', x'0100',
       x'', x'00ff', b'1000000001', 2155, '1000-01-01', '12:00:00.000001', '2024-02-29 01:02:03.004', '2024-06-01 08:00:00.25',
       '{"b": 1.5, "a": [null, "é", 18446744073709551615]}', 'b''c', 'x,z'),
      (null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null),
      (0, 0, 0, 0, 0, 0.1, -1e-20, '', '', '', 'NULL', x'ffffffff', x'5c78', '', 0, 0, '9999-12-31', '00:00', null, null, 'null', 'a', '');"#;

#[test]
fn within_one_engine_the_dumps_are_identical() {
    for source in [postgres(&[POSTGRES_SCHEMA, POSTGRES_ROWS].concat()), mysql(&[MYSQL_SCHEMA, MYSQL_ROWS].concat())] {
        let (world, target) = (World::new(), Database::at(&source.server));
        world.run(&format!("table copy {source} {target}")).gives(0, "copied=3");
        assert_eq!(source.dump(true), target.dump(true));
        assert!(!has_leftovers(&target));
    }
}

#[test]
fn every_type_comes_back_from_every_endpoint() {
    for (service, schema, rows) in
        [(Service::Postgres, POSTGRES_SCHEMA, POSTGRES_ROWS), (Service::Mysql, MYSQL_SCHEMA, MYSQL_ROWS)]
    {
        let (world, bucket) = World::with_bucket(Service::Minio);
        let source = Database::with(service, &[schema, rows].concat());
        let other = Database::on(if source.is_postgres() { Service::Mysql } else { Service::Postgres });
        let dynamo = testkit::DynamoTable::named(Service::Dynalite);
        let places = [
            other.to_string(),
            dynamo.to_string(),
            bucket.url("dump/"),
            "csv/".into(),
            "one.parquet".into(),
            "one.csv".into(),
            "one.jsonl".into(),
        ];
        for place in places {
            let run = |line: String| {
                Run::of(
                    world
                        .command(&format!("table {line} --table every"))
                        .env("AWS_ENDPOINT_URL_DYNAMODB", &dynamo.endpoint),
                )
            };
            let (back, format) = (Database::with(service, schema), if place == "csv/" { "--format csv" } else { "" });
            run(format!("copy {source} {place} {format}")).gives(0, "copied=3");
            run(format!("diff {source} {place}")).gives(0, "same=3");
            run(format!("diff {place} {source}")).gives(0, "same=3");
            run(format!("copy {place} {back}")).gives(0, "copied=3");
            run(format!("diff {source} {back}")).gives(0, "same=3");
        }
    }
}

#[test]
fn every_type_comes_down_the_stream() {
    for (service, schema, rows) in
        [(Service::Postgres, POSTGRES_SCHEMA, POSTGRES_ROWS), (Service::Mysql, MYSQL_SCHEMA, MYSQL_ROWS)]
    {
        let (world, source, target) = (World::new(), Database::with(service, schema), Database::on(service));
        let _running = follow(&world, &format!("{source} {target}"));
        source.run(rows);
        await_rows(&target, "select count(*) from every", "3");
        assert_eq!(source.run("select * from every order by id"), target.run("select * from every order by id"));
    }
}

#[test]
fn a_row_that_the_target_cannot_hold_goes_whole_to_the_problem_file_and_can_be_replayed() {
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let source = mysql(
        "set sql_mode = ''; create table t (id int primary key, day date, note text);
         insert into t values (1, '2024-01-01', 'a'), (2, '0000-00-00', 'b'), (3, '2024-01-03', concat('c', char(0), 'd')), (4, null, null)",
    );
    let run = world
        .run(&format!("table copy {source} {target} --job job"))
        .gives(1, "copied=2 failed=2")
        .says("job/problems");
    assert!(
        run.field("t id=2", "reason").contains("day is not a real date")
            && run.field("t id=3", "reason").contains("NUL")
    );
    assert_eq!(target.run("select id from t order by 1"), "1\n4");
    let (name, file) = world.tree("job/problems").into_iter().find(|(name, _)| name.ends_with(".jsonl")).unwrap();
    let file = String::from_utf8(file).unwrap();
    assert!(
        file.starts_with(r#"{"id":2,"day":"0000-00-00","note":"b","_reason":"#)
            && file.contains(r#""note":"c\u0000d""#),
        "{file}"
    );

    world.write(&format!("job/problems/{name}"), file.replace("0000-00-00", "1970-01-01").replace("\\u0000", ""));
    world.run(&format!("table copy job/problems {target}")).gives(0, "copied=2");
    assert_eq!(target.run("select day, note from t where id in (2, 3) order by id"), "1970-01-01\tb\n2024-01-03\tcd");
}

#[test]
fn nothing_is_rounded_or_cut_to_fit_a_narrower_target() {
    let source = postgres(
        r#"create table t (id int primary key, n numeric, s text, at timestamp, f float8, i bigint, j jsonb);
           insert into t (id, n) values (1, 1.50), (2, 1.005), (3, 1e9); insert into t (id, s) values (4, 'abc  ');
           insert into t (id, at) values (5, '2024-01-01 00:00:00.5'); insert into t (id, f) values (6, 0.123456789012);
           insert into t (id, i) values (7, 40000); insert into t (id, j) values (8, '[0.1234567890123456789012]')"#,
    );
    let narrow = "create table t (id int primary key, n decimal(5, 2), s varchar(3), at timestamp(0) null, f float(24), i smallint, j json)";
    for (service, outcomes) in [(Service::Postgres, "copied=2 failed=6"), (Service::Mysql, "copied=1 failed=7")] {
        let (world, target) = (World::new(), Database::with(service, narrow));
        world.run(&format!("table copy {source} {target}")).gives(1, outcomes);
        assert_eq!(target.run("select n from t where id < 8"), "1.50");
    }
}
