//! What a statement in the binary log means for the tables that are followed.

use crate::{Event, Table};

/// Words, quoted names and single marks, without comments and strings.
fn words(mut text: &str) -> Vec<String> {
    let mut words = Vec::new();
    loop {
        text = text.trim_start();
        let is_letter = |c: char| c.is_alphanumeric() || "_$".contains(c);
        let end_of = |mark: &str, from: usize| text[from..].find(mark).map_or(text.len(), |at| from + at + mark.len());
        let end = match text.chars().next() {
            None => return words,
            Some('/') if text.starts_with("/*") => end_of("*/", 2),
            Some('#' | '-') if text.starts_with('#') || text.starts_with("-- ") => end_of("\n", 1),
            Some('\'') => end_of("'", 1),
            Some('`' | '"') => {
                let (quote, mut end) = (&text[..1], end_of(&text[..1], 1));
                while text[end..].starts_with(quote) {
                    end = end_of(quote, end + 1);
                }
                words.push(text.get(1..end - 1).unwrap_or_default().replace(&quote.repeat(2), quote));
                end
            }
            Some(first) => {
                let end = if is_letter(first) {
                    text.find(|c| !is_letter(c)).unwrap_or(text.len())
                } else {
                    first.len_utf8()
                };
                words.push(text[..end].into());
                end
            }
        };
        text = &text[end..];
    }
}

/// `schema` is the one that the statement ran in. It errs towards a table having changed, which costs only a comparison.
pub(super) fn events(statement: &str, schema: &str, database: &str, tables: &[Table]) -> Vec<Event> {
    let words = words(statement);
    let is = |at: usize, choices: &[&str]| {
        words.get(at).is_some_and(|word| choices.iter().any(|it| word.eq_ignore_ascii_case(it)))
    };
    let names = |table: &Table, at: usize| {
        let its_schema = if at >= 2 && is(at - 1, &["."]) { &words[at - 2] } else { schema };
        words[at] == table.name && its_schema == database && !is(at + 1, &["."])
    };
    let named = tables
        .iter()
        .enumerate()
        .filter(|(_, table)| (0..words.len()).any(|at| names(table, at)))
        .map(|(index, _)| index);
    let is_harmless = |at: usize| {
        is(at, &["auto_increment", "comment"]) && words.len() <= at + 3
            || is(at, &["add", "drop"]) && is(at + 1, &["index", "key", "constraint"])
    };
    let keeps_rows = is(0, &["alter"])
        && (is_harmless(3) || is_harmless(5))
        && !words.iter().any(|word| word.eq_ignore_ascii_case("column"));
    match () {
        () if is(0, &["truncate"]) => named.map(Event::Truncate).collect(),
        () if is(0, &["alter", "drop", "rename", "create"]) && is(1, &["table", "tables", "ignore"]) && !keeps_rows => {
            // A new table only changes one that had its name.
            let is_made = |&index: &usize| {
                !is(0, &["create"])
                    || (2..words.len().min(8))
                        .take_while(|&at| !is(at, &["(", "like"]))
                        .any(|at| names(&tables[index], at))
            };
            named.filter(is_made).map(Event::Unreadable).collect()
        }
        // A write that is logged as a statement can reach any table, through a view, a trigger or a function.
        () if is(0, &["insert", "update", "delete", "replace", "load", "select", "do", "with"])
            && (schema == database || words.iter().any(|word| word == database)) =>
        {
            (0..tables.len()).map(Event::Unreadable).collect()
        }
        () => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statements_about_our_tables_count() {
        let tables =
            [Table { name: "a`b".into(), ..Table::default() }, Table { name: "pay".into(), ..Table::default() }];
        let cases = [
            ("/* x */ TRUNCATE TABLE `a``b`", "[Truncate(0)]"),
            ("truncate other.pay", "[]"),
            ("alter table db.pay modify x int first", "[Unreadable(1)]"),
            ("alter table pay auto_increment = 7", "[]"),
            ("rename table pay to old, new to pay", "[Unreadable(1)]"),
            ("create table child (p int references pay (id))", "[]"),
            ("create trigger t before insert on pay for each row set @x = 1", "[]"),
            ("update a_view set x = 1", "[Unreadable(0), Unreadable(1)]"),
        ];
        for (statement, expected) in cases {
            assert_eq!(format!("{:?}", events(statement, "db", "db", &tables)), expected, "{statement}");
        }
    }
}
