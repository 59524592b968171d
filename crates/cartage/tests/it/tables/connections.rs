use std::os::unix::fs::PermissionsExt;

use super::*;

const PASSWORD: &str = "p:w\\s#ecret";

#[test]
fn a_password_comes_from_the_usual_places_and_is_never_kept() {
    for service in BOTH {
        let (world, source) = (World::new(), filled(service, 2));
        let (user, port) = (&source.name, source.port());
        source.run(&match source.is_postgres() {
            true => format!("create role {user} login password '{PASSWORD}'; grant select on t to {user}"),
            false => format!(
                "create user {user} identified by '{}'; grant select on t to {user}",
                PASSWORD.replace('\\', "\\\\")
            ),
        });
        let url = |login: &str| source.to_string().replace("root@", &format!("{login}@"));
        let line = format!("table copy {} out.csv --overwrite", url(user));
        let (variable, file, content) = match source.is_postgres() {
            true => (
                "PGPASSWORD",
                ".pgpass",
                format!("# first\n127.0.0.1:1:*:*:wrong\n*:{port}:*:{user}:p\\:w\\\\s#ecret\n"),
            ),
            false => {
                ("MYSQL_PWD", ".my.cnf", format!("[mysqld]\npassword = wrong\n[client]\npassword = \"{PASSWORD}\"\n"))
            }
        };
        world.run(&line).exits(1).says(variable);
        Run::of(world.command(&line).env(variable, PASSWORD)).gives(0, "copied=2");
        world
            .run(&format!("table copy {} out.csv --overwrite", url(&format!("{user}:p%3Aw%5Cs%23ecret"))))
            .gives(0, "copied=2")
            .hides("ecret");
        assert!(!world.has_stored("ecret"));
        world.write(file, content);
        std::fs::set_permissions(world.path(file), std::fs::Permissions::from_mode(0o600)).unwrap();
        world.run(&line).gives(0, "copied=2");
    }
}

#[test]
fn tls_is_verified() {
    for service in BOTH {
        let (world, source, target) = (World::new(), filled(service, 2), Database::on(service));
        let authority = std::env::var(format!("{}_CA", service.variable())).unwrap();
        let diff = |url: String| world.run(&format!("table diff {url} {source} --retries 0"));
        diff(format!("{source}?sslmode=verify-full&sslrootcert={}", Service::ca_file())).exits(1).says("certificate");
        diff(format!("{source}?sslmode=require")).gives(0, "same=2");
        // The certificate is for the address, and not for this name of it.
        let by_name = source.to_string().replace("127.0.0.1", "localhost");
        diff(format!("{by_name}?sslrootcert={authority}")).exits(1).says("certificate");
        diff(format!("{by_name}?sslmode=verify-ca&sslrootcert={authority}")).exits((!source.is_postgres()).into());
        let _running = follow(
            &world,
            &format!("{source}?sslmode=verify-full {target}?sslrootcert={authority} --ca-file {authority}"),
        );
        source.run("insert into t values (3, 'secure')");
        await_rows(&target, "select count(*) from t", "3");
    }
}
