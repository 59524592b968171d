//! Lists of URLs as people really save them.

use rows::parquet::{Table, Texts, Values};
use testkit::{
    Service,
    http::{Response, Server},
    md5_hex,
};

use crate::world::*;

fn site() -> Server {
    Server::start(|_| Response::new(200, vec![b'x'; 1234]))
}

#[test]
fn every_usual_spelling_of_a_table_gives_the_same_result() {
    let (site, md5) = (site(), md5_hex(&[b'x'; 1234]));
    let (url, upper) = (format!("{}/a", site.url), md5.to_uppercase());
    let clean = format!("url,key,size,md5\n{url},caf\u{e9},1234,{md5}\n");
    let column = |name: &str, text: &str| {
        let mut texts = Texts::default();
        texts.push(text);
        (name.into(), Values::Text(texts))
    };
    let columns = vec![
        column("url", &url),
        column("key", "caf\u{e9}"),
        column("md5", &md5),
        ("size".into(), Values::Integer(vec![1234])),
    ];
    let spellings: Vec<Vec<u8>> = vec![
        clean.clone().into(),
        clean.replace(',', ";").replace('\n', "\r\n").into(),
        clean.replace(',', "\t").replace('\n', "\r").into(),
        format!("\u{feff}Downloads, week 3\n\nMD5 , Notes, Size ,URL,Key\n,,,,\n{upper},\"a, b\",\"1,234\", {url} ,caf\u{e9}\n\n").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{clean}{clean}").into(),
        clean.replace(",1234,", ",1.234E+03,").into(),
        format!("\n{{\"URL\": \"{url}\", \"key\": \"caf\u{e9}\", \"size\": 1234.0, \"md5\": \"{md5}\", \"sha256\": null}}").into(),
        Table { version: 0, columns }.encode().unwrap().into(),
    ];
    for spelling in spellings {
        let world = World::new();
        world.write("list", spelling);
        assert_eq!(
            world.run("copy --from-list list out").gives(0, "copied=1").proofs("caf\u{e9}"),
            "declared-md5 synced"
        );
    }
}

#[test]
fn a_list_that_cannot_be_right_is_refused_by_line_before_any_download() {
    let (site, world) = (site(), World::new());
    let url = &site.url;
    for (list, message) in [
        (format!("{url}/a\n\nexample.test/b?sig=hunter2\n"), "line 3: not an http or https URL"),
        (format!("url,md5\n{url}/a,1.23E+31\n"), "line 2: the md5 is not 32 hex digits"),
        (format!("url,size\n{url}/a,1.2 MB\n"), "line 2: the size `1.2 MB`"),
        (format!("url,size\n{url}/a,1,234\n"), "line 2: more cells than the header"),
        (format!("url,checksum\n{url}/a,abc\n"), "line 2: cannot check the column `checksum`"),
        (format!("{url}/one/a\n{url}/two/a\n"), "lines 1 and 2 would both be stored as"),
        (format!("{url}/folder/\n"), "line 1: the URL does not end in a file name"),
        (format!("url,size\n{url}/a,1.2E+03\n"), "line 2: the size `1.2E+03`"),
        ("[\n]".into(), "line 1: a JSON array"),
        ("url,key\n".into(), "the list has no URLs"),
    ] {
        world.write("list", list);
        world.run("copy --from-list list out").exits(2).says(message).hides("hunter2");
    }
    assert!(site.take_log().is_empty());
}

#[test]
fn a_list_can_be_long_unsorted_and_kept_anywhere() {
    let (site, (world, bucket)) = (site(), World::with_bucket(Service::Minio));
    let list: String = (0..2500).rev().map(|n| format!("{}/{}/file%20{n}\n", site.url, n % 2)).collect();
    bucket.put("list", format!("# exported today\n{list}"));
    world.run(&format!("copy --from-list {} out --name-by path", bucket.url("list"))).gives(0, "unverified=2500");
    assert!(world.names("out").len() == 2500 && world.path("out/1/file 7").exists());
    world.write("short", format!("{}/a/b\n", site.url));
    Run::of(world.command("copy --from-list - piped").stdin(std::fs::File::open(world.path("short")).unwrap()))
        .exits(0);
    assert_eq!(world.names("piped"), ["b"]);
}

#[test]
fn a_list_whose_every_checksum_is_wrong_is_noticed_on_the_first_sample() {
    let (site, world) = (site(), World::new());
    let write_list = |md5: String| {
        world
            .write("list", (0..500).fold("url,md5\n".to_owned(), |list, n| list + &format!("{}/{n},{md5}\n", site.url)))
    };
    write_list(md5_hex(b"wrong"));
    world.run("copy --from-list list out").exits(3).says("the list looks wrong");
    assert!(site.take_log().len() < 150 && world.names("out").is_empty());
    write_list(md5_hex(&[b'x'; 1234]));
    world.run("copy --from-list list out").gives(0, "copied=500");
}
