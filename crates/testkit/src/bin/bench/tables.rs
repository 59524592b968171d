//! Tables. CPU is that of the client and of the servers together.

use std::{process::Stdio, time::Duration};

use cartage_testkit::{Database, Running, Service, peak_kib};
use serde_json::Value;

use crate::measure::Bench;

const ROWS: u64 = 2_000_000;

struct Workload {
    name: &'static str,
    /// In PostgreSQL and in MySQL.
    columns: [String; 2],
    /// It has this many times fewer rows.
    thinning: u64,
    /// Those of row number `g`.
    cells: String,
    /// What makes a row differ.
    change: &'static str,
}

fn workloads() -> [Workload; 3] {
    let wide = |text: &str, time: &str| {
        let group = |n| format!(", i{n} int, d{n} decimal(12, 2), s{n} {text}, t{n} {time}, f{n} double precision");
        "id bigint primary key".to_owned() + &(0..12).map(group).collect::<String>()
    };
    let wide_cells = |n| {
        format!(
            ", (g * {n}) % 9973, g % 100000 / 100.0, left(md5((g + {n})::text), 8 + {n}), '2020-01-01'::timestamp + g * interval '{n} s', g / 7.0::float8"
        )
    };
    [
        Workload {
            name: "payments",
            columns: [
                "id bigint primary key, payer uuid not null, amount numeric(18, 4) not null, created_at timestamptz not null, memo text, meta jsonb".into(),
                "id bigint primary key, payer char(36) not null, amount decimal(18, 4) not null, created_at datetime(6) not null, memo text, meta json".into(),
            ],
            thinning: 1, change: "amount = amount + 1",
            cells: "g, md5(g::text)::uuid, g * 7919 % 10000000 / 100.0, '2020-01-01Z'::timestamptz + g * interval '1.234567 s',
                    case when g % 20 > 0 then 'trip payment ' || md5('m' || g) end,
                    jsonb_build_object('currency', (array['USD', 'EUR', 'INR', 'BRL'])[1 + g % 4], 'city', g % 10000, 'method', 'card', 'ref', left(md5('r' || g), 16))"
                .into(),
        },
        Workload { name: "wide", columns: [wide("text", "timestamp"), wide("varchar(40)", "datetime")], thinning: 6, change: "i3 = i3 + 1", cells: "g".to_owned() + &(1..=12).map(wide_cells).collect::<String>() },
        Workload {
            name: "text_keys",
            columns: ["id text primary key, n int, memo text".into(), "id varchar(60) primary key, n int, memo text".into()],
            thinning: 2, change: "n = n + 1",
            cells: "'user-' || md5(g::text), g % 1000, repeat(md5('m' || g), 3)".into(),
        },
    ]
}

impl Workload {
    fn fill(&self, server: &Running, rows: u64) -> Database {
        let (Self { name, columns, cells, thinning, .. }, database) = (self, Database::at(&server.endpoint));
        let rows = rows / thinning;
        database.run(&format!("create table {name} ({}); insert into {name} select {cells} from generate_series(1::bigint, {rows}) as g; vacuum (freeze, analyze); checkpoint", columns[0]));
        database
    }
}

struct Rig<'a> {
    bench: &'a Bench,
    servers: [Running; 2],
}

impl Rig<'_> {
    fn cpu_seconds(&self) -> f64 {
        self.servers.iter().map(Running::cpu_seconds).sum()
    }

    /// The same name each time, so that the last one's space is given back.
    fn empty_target(&self) -> Database {
        let target = Database { server: self.servers[1].endpoint.clone(), name: "target".into() };
        target.admin().run("drop database if exists target; create database target; checkpoint");
        self.bench.forget_jobs();
        target
    }

    fn copy(&self, source: &Database, workload: &Workload, row: &str) {
        let (bench, name) = (self.bench, workload.name);
        let ours = || format!("cartage table copy {source} {}", self.empty_target());
        let pgcopydb = || {
            format!(
                "pgcopydb clone --source {source} --target {} --dir pgcopydb --restart --no-owner",
                self.empty_target()
            )
        };
        let pipe = || {
            let target = self.empty_target();
            target.run(&format!("create table {name} ({})", workload.columns[0]));
            bench.shell(&format!("psql -X {source} -c 'copy {name} to stdout (format binary)' | psql -X {target} -c 'copy {name} from stdin (format binary)'"))
        };
        bench.race_with(row, &[("cartage", &ours), ("pgcopydb", &pgcopydb), ("COPY pipe", &pipe)], &|| {
            self.cpu_seconds()
        });
    }

    fn copy_from_mysql(&self, source: &Database, workload: &Workload, row: &str) {
        let (bench, name, server) =
            (self.bench, workload.name, Service::Mysql.start(self.bench.folder()).wait_until_ready());
        let mysql = Database::at(&server.endpoint);
        mysql.run(&format!("create table {name} ({})", workload.columns[1]));
        bench.measure(&format!("cartage table copy {source} {mysql}"));
        let ours = || format!("cartage table copy {mysql} {}", self.empty_target());
        // pgloader knows neither the login nor the collations of MySQL 8. The rows are all ASCII.
        mysql.run("create user loader identified with mysql_native_password by 'loader'; grant all on *.* to loader");
        let pgloader = || {
            let (from, to) = (mysql.to_string().replace("root@", "loader:loader@"), self.empty_target());
            let load =
                format!("load database from {from} into {to} set mysql parameters character_set_results = 'latin1';");
            std::fs::write(bench.folder().join("tables.load"), load).unwrap();
            "pgloader --quiet --dynamic-space-size 8000 tables.load".to_owned()
        };
        bench.race_with(row, &[("cartage", &ours), ("pgloader", &pgloader)], &|| {
            self.cpu_seconds() + server.cpu_seconds()
        });
        // pgloader ends well whatever happened.
        let loaded = Database { server: self.servers[1].endpoint.clone(), name: "target".into() };
        assert_eq!(
            loaded.run(&format!("select count(*) from {}.{name}", mysql.name)),
            source.run(&format!("select count(*) from {name}"))
        );
    }

    fn diff(&self, source: &Database, workload: &Workload, rows: [&str; 3]) {
        let (bench, name, target) = (self.bench, workload.name, workload.fill(&self.servers[1], ROWS));
        let columns = source.run(&format!("select string_agg('-c ' || attname, ' ') from pg_attribute where attrelid = '{name}'::regclass and attnum > 1"));
        let ours = |sides: String| {
            (
                bench.forget_jobs(),
                bench.shell(&format!("{} table diff {sides} || [ $? = 1 ]", bench.binary().display())),
            )
                .1
        };
        let race = |row: &str, changed: u64| {
            let urls = [source, &target]
                .map(|side| format!("{} {name}", side.to_string().replace("postgres:", "postgresql:")))
                .join(" ");
            // It ends well even when it fails, so its count is checked. To print the rows would cost it much more.
            let reladiff = || {
                bench.shell(&format!(
                    "reladiff {urls} -k id {columns} --bisection-threshold 100000 --stats | grep '^{changed} rows updated'"
                ))
            };
            let entrants: [(_, &dyn Fn() -> String); 2] =
                [("cartage", &|| ours(format!("{source} {target}"))), ("reladiff", &reladiff)];
            bench.wants(row).then(|| bench.race_with(row, &entrants, &|| self.cpu_seconds()));
        };
        race(rows[0], 0);
        let (change, chosen) = (workload.change, "where abs(hashtext(id::text)) % 100 = 0");
        target.run(&format!("update {name} set {change} {chosen}; vacuum full; vacuum (freeze, analyze); checkpoint"));
        race(rows[1], target.run(&format!("select count(*) from {name} {chosen}")).parse::<u64>().unwrap());
        if bench.wants(rows[2]) {
            for (side, file) in [(source, "a"), (&target, "b")] {
                bench.measure(&format!("cartage table copy {side} {file}.parquet --overwrite"));
            }
            let query = "select count(*) from 'a.parquet' as a full join 'b.parquet' as b on a.id = b.id where a is distinct from b";
            bench.race(
                rows[2],
                &[
                    ("cartage", &|| ours("a.parquet b.parquet".into())),
                    ("DuckDB", &|| bench.shell(&format!("duckdb -c \"{query}\""))),
                ],
            );
        }
        target.admin().run(&format!("drop database {}", target.name));
    }

    fn status(&self) -> Value {
        serde_json::from_slice(&self.bench.cartage("status job --json").output().unwrap().stdout).unwrap_or_default()
    }

    /// pgbench writes as fast as it can through a backfill, half a minute of following, and a cutover.
    fn live(&self) {
        let (bench, source, target) = (self.bench, Database::at(&self.servers[0].endpoint), self.empty_target());
        assert!(source.program("pgbench").args(["-iq", "-s10", &source.name]).output().unwrap().status.success());
        source.run("alter table pgbench_history replica identity full");
        let load = source
            .program("pgbench")
            .args(["-n", "-c4", "-Mprepared", "-T600", &source.name])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut follower = bench
            .cartage(&format!("table copy {source} {target} --follow --job job -q"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (mut lags, mut transactions) = ([Vec::new(), Vec::new()], Vec::new());
        while lags[1].len() < 60 {
            std::thread::sleep(Duration::from_millis(500));
            // The age of the target's newest row owes nothing to what cartage says of itself.
            let age = target.try_run("select extract(epoch from clock_timestamp() - mtime at time zone 'UTC') from pgbench_history where ctid = (select max(ctid) from pgbench_history)");
            let is_loaded = bench.folder().join("job/loaded.json").exists();
            lags[usize::from(is_loaded)].extend(age.ok().and_then(|age| age.parse::<f64>().ok()));
            transactions.extend(is_loaded.then(|| {
                (std::time::Instant::now(), source.run("select pg_current_xact_id()").parse::<f64>().unwrap())
            }));
        }
        let ((began, first), (ended, last)) = (transactions[0], transactions[transactions.len() - 1]);
        let [during, after] = lags.map(|mut lags| {
            (
                lags.sort_by(f64::total_cmp),
                format!("median {:.2} s, worst {:.2} s", lags[lags.len() / 2], lags[lags.len() - 1]),
            )
                .1
        });
        println!(
            "tables live: {:.0} transactions a second; lag {after}; during the backfill {during}; {} s by `status`",
            (last - first) / (ended - began).as_secs_f64(),
            self.status()["lag_seconds"]
        );
        let cutover = bench.cartage("table cutover job --json -q").stderr(Stdio::inherit()).output().unwrap();
        let summary: Value =
            serde_json::from_str(String::from_utf8_lossy(&cutover.stdout).lines().last().unwrap()).unwrap();
        println!("tables live: writes were fenced for {} s", summary["fenced_seconds"].as_f64().unwrap());
        assert!(
            bench.cartage("table abandon job-reverse").output().unwrap().status.success()
                && follower.wait().unwrap().success()
        );
        load.wait_with_output().unwrap();
        bench.measure(&format!("cartage table diff {source} {target}"));
        ["job", "job-reverse"].iter().for_each(|job| bench.remove(job));
    }

    fn memory(&self, payments: &Workload) {
        let (bench, source, target) = (self.bench, payments.fill(&self.servers[0], 10 * ROWS), self.empty_target());
        for (work, line) in [
            ("copy", format!("copy {source} {target}")),
            ("diff", format!("diff {source} {target}")),
            ("dump", format!("copy {source} dump")),
            ("diff with the dump", format!("diff dump {target}")),
        ] {
            let cost = bench.measure(&format!("cartage table {line}"));
            println!("scale tables: {work} of 20 million rows, {:.0} s, {:.0} MiB", cost.wall_seconds, cost.peak_mib);
        }
        source.run("drop table payments; create table t (id int primary key, body text); alter table t alter body set storage plain");
        let target = self.empty_target();
        let mut follower = bench
            .cartage(&format!("table copy {source} {target} --follow --job job -q"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while self.status()["lag_seconds"].is_null() {
            std::thread::sleep(Duration::from_millis(200));
        }
        source.run("insert into t select g, repeat(md5(g::text), 32) from generate_series(1, 3000000) as g");
        while target.run("select max(id) from t") != "3000000" {
            std::thread::sleep(Duration::from_secs(1));
        }
        println!("scale tables: one transaction of 3 GB, {} MiB", peak_kib(&follower.id().to_string()) / 1024);
        assert!(bench.cartage("table abandon job").output().unwrap().status.success());
        follower.wait().unwrap();
    }
}

pub fn run(bench: &Bench) {
    let kinds = ["copy from PostgreSQL", "copy from MySQL", "diff, same", "diff, 1%", "diff, Parquet"];
    let (workloads, rows) =
        (workloads(), |workload: &Workload| kinds.map(|kind| format!("tables {} {kind}", workload.name)));
    if !workloads.iter().flat_map(rows).chain(["tables live".into()]).any(|row| bench.wants(&row))
        && !bench.names("scale tables")
    {
        return;
    }
    let rig = Rig { bench, servers: [(); 2].map(|()| Service::Postgres.start(bench.folder()).wait_until_ready()) };
    for server in &rig.servers {
        // A vacuum would be charged to whichever tool ran next.
        Database::at(&server.endpoint).run("alter system set autovacuum = off; select pg_reload_conf()");
    }
    for (workload, rows) in workloads
        .iter()
        .map(|workload| (workload, rows(workload)))
        .filter(|(_, rows)| rows.iter().any(|row| bench.wants(row)))
    {
        let source = workload.fill(&rig.servers[0], ROWS);
        bench.wants(&rows[0]).then(|| rig.copy(&source, workload, &rows[0]));
        bench.wants(&rows[1]).then(|| rig.copy_from_mysql(&source, workload, &rows[1]));
        rows[2..]
            .iter()
            .any(|row| bench.wants(row))
            .then(|| rig.diff(&source, workload, [&rows[2], &rows[3], &rows[4]]));
        source.admin().run(&format!("drop database {}", source.name));
    }
    bench.wants("tables live").then(|| rig.live());
    bench.names("scale tables").then(|| rig.memory(&workloads[0]));
}
