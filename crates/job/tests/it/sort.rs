use cartage_job::sort::Sorter;

#[test]
fn it_sorts_as_memory_would_and_leaves_no_file() {
    let dir = tempfile::tempdir().unwrap();
    for (seed, count) in [0, 1, 100, 50_000].into_iter().enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let mut items: Vec<_> = (0..count).map(|_| rng.u16(..).to_string()).collect();
        let mut sorter = Sorter::with_memory(dir.path(), 200_000);
        items.iter().for_each(|item| sorter.push(item.clone(), item.len()).unwrap());
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
        items.sort();
        assert_eq!(sorter.finish().unwrap().map(Result::unwrap).collect::<Vec<_>>(), items);
    }
}
