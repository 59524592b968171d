#![cfg(feature = "sql")]

use testkit::Service;

use crate::world::*;

fn query(world: &World, options: &str, query: &str) -> Run {
    Run::of(world.tool(CARTAGE, &format!("sql {options}")).arg(query))
}

#[test]
fn receipts_hold_each_items_latest_row_and_join_with_the_plan_wherever_the_job_is() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    world.write("src/=1+1", "x");
    world.write("src/b", "yy");
    for (job, out) in [("j".into(), "one"), (bucket.url("j"), "two")] {
        let option = format!("--job {job}");
        world.write(&format!("{out}/b"), "in the way");
        world.run(&format!("plan src {out} {option}")).exits(0);
        assert_eq!(query(&world, &option, "select count(*) as n from receipts").exits(0).stdout, "n\n0\n");
        world.run(&format!("copy --plan {job}")).exits(1);
        world.run(&format!("copy --plan {job} --overwrite")).exits(0);
        let joined = "select key, outcome, plan.size, wave from receipts join plan using (key) order by key";
        assert_eq!(
            query(&world, &option, joined).exits(0).stdout,
            "key,outcome,size,wave\n'=1+1,present,1,1\nb,copied,2,1\n"
        );
    }
    query(&world, "--job j", "select nothing from plan").exits(2).says("nothing");
    query(&world, "--job j", "copy plan to 'written.csv'").exits(2);
    assert!(!world.path("written.csv").exists());
}

#[test]
fn a_table_in_a_store_is_queried_by_its_location() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    bucket.put("t.csv", "n\n1\n2\n");
    world.write("t.csv", "n\n10\n");
    let sum =
        format!("select sum(n) as n from (select n from '{}' union all select n from 't.csv')", bucket.url("t.csv"));
    assert_eq!(query(&world, "", &sum).exits(0).stdout, "n\n13\n");
}

#[test]
fn duckdb_opens_a_plan() {
    let world = World::new();
    world.write("src/a", "abc");
    world.run("plan src out --job j").exits(0);
    let mut duckdb = world.tool("duckdb", "-csv -c");
    assert_eq!(
        Run::of(duckdb.arg("select key, size, wave from 'j/plan/*.parquet'")).exits(0).stdout,
        "key,size,wave\na,3,1\n"
    );
}
