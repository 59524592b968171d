use crate::world::*;

/// `UPDATE_DOCS=1` rewrites the page.
#[test]
fn the_command_reference_is_what_the_binary_prints() {
    let world = World::new();
    let mut page =
        String::from("# Command reference\n\nGenerated from `--help` by `UPDATE_DOCS=1 scripts/test manual`.\n");
    for command in
        ",copy,verify,sync,ls,du,cat,rm,share,pack,unpack,probe,plan,release,move,jobs,jobs prune,status,pause,resume,stop,throttle,retry,sql,manifest,table,table copy,table diff,table cutover,table abandon".split(',')
    {
        let help = world.run_plain(&format!("{command} --help")).exits(0).stdout;
        let help: String = help.lines().map(|line| format!("{}\n", line.trim_end())).collect();
        page += &format!("\n## {}\n\n```text\n{help}```\n", format!("cartage {command}").trim_end());
    }
    let path = repository().join("docs/reference.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/reference.md is out of date");
}
