use super::*;

#[test]
fn values_that_only_look_alike_differ_and_those_that_only_look_different_do_not() {
    let schema = "create table t (id int primary key, s text, n decimal(30, 25), f double precision, j json);";
    let pairs = [
        ("s", "null", "'NULL'"),
        ("s", "null", "''"),
        ("s", "'a'", "null"),
        ("s", "'a'", "'A'"),
        ("s", "'a'", "'a '"),
        ("n", "1.001", "1.004"),
        ("n", "1e-20", "2e-20"),
        ("f", "1e-20", "2e-20"),
        ("n", "5.25", "-5.25"),
        ("j", "'[]'", "'{}'"),
        ("j", "'null'", "null"),
        ("n", "100", "100.00"),
        ("j", r#"'{"a": 1, "bb": {"c": 100, "d": 2}}'"#, r#"'{"bb": {"d": 2, "c": 100.0}, "a": 1}'"#),
        ("f", "0.36640625", "0.36640625"),
    ];
    let rows = |side: usize| -> String {
        pairs
            .iter()
            .zip(10..)
            .map(|(pair, id)| format!("insert into t (id, {}) values ({id}, {});", pair.0, [pair.1, pair.2][side]))
            .collect()
    };
    let source = postgres(&(schema.replace("(30, 25)", "") + &rows(0)));
    let expected: Vec<_> =
        pairs.iter().zip(10..21).map(|(pair, id)| format!("different t id={id}: {}", pair.0)).collect();
    for service in BOTH {
        let (world, target) = (World::new(), Database::with(service, &[schema, &rows(1)].concat()));
        world.run(&format!("table copy {target} dump")).exits(0);
        for theirs in [target.to_string(), "dump".into()] {
            assert_eq!(
                exceptions(&world.run(&format!("table diff {source} {theirs}")).gives(1, "different=11 same=3")),
                expected
            );
        }
    }
}

#[test]
fn text_keys_that_two_servers_sort_apart_are_no_difference() {
    let rows = format!(
        "insert into t select concat(case n % 4 when 0 then 'a-' when 1 then 'a' when 2 then 'B_' else '-' end, n), n from {}",
        numbers(3000)
    );
    let [source, target] = BOTH
        .map(|service| Database::with(service, &format!("create table t (k varchar(20) primary key, v int); {rows}")));
    source.run("alter table t alter k type text collate \"C\"");
    assert!(source.run("select k from t order by k") != target.run("select k from t order by k"));
    let world = World::new();
    world.run(&format!("table diff {source} {target}")).gives(0, "same=3000");
    target.run("update t set v = 0 where k = 'a-4'");
    // With batches this small it is cut into parts, whose residues are joined by hash.
    let run =
        world.run(&format!("table diff {source} {target} --batch-rows 10 --job job")).gives(1, "different=1 same=2999");
    assert_eq!(exceptions(&run), ["different t k=a-4: v"]);
    assert!(!world.names("job").iter().any(|name| name.starts_with("shuffle/") && !name.ends_with('/')));
}

#[test]
fn it_names_what_differs_scores_it_and_repairs_just_that() {
    for service in BOTH {
        let (world, source, target) = (World::new(), filled(Service::Postgres, 1000), filled(service, 1000));
        target.run("delete from t where id in (1, 500); update t set v = 'x' where id = 7; insert into t values (-1, 'y'), (5000, 'z')");
        let line = format!("table diff {source} {target} --batch-rows 50 --job job");
        let plain = world.run_plain(&line).exits(1).stdout;
        assert!(
            plain.starts_with(
                "- t id=-1\n+ t id=1\n+ t id=500\n- t id=5000\n* t id=7: v\ncompleteness 99.8%, correctness 99.8997%\n"
            ),
            "{plain}"
        );
        world.run(&format!("{line} --repair")).gives(1, "extra=2 repaired=3 same=997");
        world.run(&format!("{line} --repair --delete")).gives(0, "deleted=2 same=1000");
        let summary = world.run(&line).gives(0, "same=1000").summary();
        assert_eq!((summary["completeness"].as_f64(), summary["correctness"].as_f64()), (Some(100.0), Some(100.0)));
        assert_eq!(world.run("status job --list extra").lines("item").len(), 0);
        world.run_plain("report job").exits(0).says("Both sides were read");
    }
}

#[test]
fn with_no_key_rows_compare_as_a_multiset() {
    for service in BOTH {
        let source = postgres(
            "create table t (a int, b text); insert into t values (1, 'x'), (1, 'x'), (1, 'x'), (2, null), (3, 'y')",
        );
        let (world, target) = (
            World::new(),
            Database::with(
                service,
                "create table t (a int, b text); insert into t values (3, 'y'), (2, null), (2, null), (1, 'x'), (3, 'Y')",
            ),
        );
        world
            .run_plain(&format!("table diff {source} {target}"))
            .exits(1)
            .says("+ t a=1, b=x (2 rows)")
            .says("- t a=2, b is null");
        world.run(&format!("table diff {source} {target} --repair --delete")).gives(0, "deleted=2 repaired=2 same=3");
        world.run(&format!("table diff {source} {target}")).gives(0, "same=5");
    }
}

#[test]
fn dumps_in_any_order_agree_with_a_model_of_their_differences() {
    for seed in seeds(3) {
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        let (mut sides, mut expected) = ([Vec::new(), Vec::new()], Vec::new());
        for id in 0..60_000 {
            let (fate, row) = (random.u32(..400), format!("{id},{}", "x".repeat(random.usize(..300))));
            sides[0].extend((fate != 0).then(|| row.clone()));
            sides[1].extend((fate != 1).then(|| if fate == 2 { row + "!" } else { row }));
            expected.extend(
                [format!("extra t id={id}"), format!("missing t id={id}"), format!("different t id={id}: v")]
                    .into_iter()
                    .nth(fate as usize),
            );
        }
        (seed % 3 > 0).then(|| random.shuffle(&mut sides[1]));
        for (side, rows) in sides.iter().enumerate() {
            for (part, rows) in rows.chunks(9000 + 4000 * side).enumerate() {
                world.write(&format!("{side}/{part}.csv"), format!("id,v\n{}\n", rows.join("\n")));
            }
        }
        let run = world
            .run(&format!(
                "table diff 0 1 --table t --key id --batch-rows {}",
                if seed % 3 == 2 { 200 } else { 50_000 }
            ))
            .exits(1);
        expected.sort();
        assert!(exceptions(&run) == expected, "seed {seed}");
        let lacking = expected.iter().filter(|line| !line.starts_with("extra")).count();
        assert_eq!(run.summary()["outcomes"]["same"], sides[0].len() - lacking);
    }
}

#[test]
fn a_column_that_one_side_lacks_is_never_passed_over_in_silence() {
    let (world, narrow, wide) = (World::new(), filled(Service::Postgres, 3), filled(Service::Mysql, 3));
    wide.run("alter table t add more int");
    world.run(&format!("table diff {wide} {narrow}")).exits(1).says("no column `more`");
    world.run(&format!("table diff {narrow} {wide}")).gives(0, "same=3").says("not compared: the target's column more");
}
