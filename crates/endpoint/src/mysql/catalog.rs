//! Tables and columns, as the information schema has them.

use std::collections::HashMap;

use store::Result;

use crate::{Column, Engine, Kind, Native, Sql, Table, sql::number};

pub const TABLES: &str = "select table_name from information_schema.tables where table_schema = database() and table_type = 'BASE TABLE' order by 1";

pub const OTHER_OBJECTS: &str = "
    select concat('view ', table_name) from information_schema.views where table_schema = database();
    select concat(lower(routine_type), ' ', routine_name) from information_schema.routines where routine_schema = database();
    select concat('event ', event_name) from information_schema.events where event_schema = database()";

/// A replica's own. A primary cannot tell.
pub const REPLICA_LAG: &str = "
    select max(timestampdiff(microsecond, applying_transaction_original_commit_timestamp, now(6))) / 1e6
    from performance_schema.replication_applier_status_by_worker where applying_transaction <> ''";

/// The rows of an index, of which the first two columns are its table and its name.
pub(super) async fn indexes(sql: &Sql, labels: &[String]) -> Result<Vec<Vec<Vec<String>>>> {
    let query = format!(
        "select table_name, index_name, column_name, non_unique = 0, nullable = '', sub_part is null and index_type = 'BTREE' and column_name is not null
         from information_schema.statistics where table_schema = database() and table_name in ({})
         order by table_name, index_name <> 'PRIMARY', index_name, seq_in_index",
        sql.engine.strings(labels)
    );
    Ok(sql.query(&query).await?.chunk_by(|one, other| one[..2] == other[..2]).map(Into::into).collect())
}

/// The primary one comes first.
pub(super) fn is_key(index: &[Vec<String>]) -> bool {
    index.iter().all(|part| part[3] == "1" && part[4] == "1" && !part[2].is_empty())
}

pub async fn describe(sql: &Sql, labels: &[String]) -> Result<Vec<Option<Table>>> {
    let query = format!(
        "select table_name, column_name, ordinal_position, data_type, column_type, collation_name, is_nullable = 'NO', extra,
           character_maximum_length, numeric_precision, coalesce(numeric_scale, datetime_precision)
         from information_schema.columns where table_schema = database() and table_name in ({}) order by table_name, ordinal_position",
        sql.engine.strings(labels)
    );
    let (answer, indexes, mut tables) = (sql.query(&query).await?, indexes(sql, labels).await?, HashMap::new());
    for rows in answer.chunk_by(|one, other| one[0] == other[0]) {
        let (name, columns) = (rows[0][0].clone(), rows.iter().map(|row| column(&row[1..])).collect::<Result<_>>()?);
        let mut table = Table { name, columns, engine: Engine::Mysql, ..Table::default() };
        if let Some(index) = indexes.iter().find(|index| index[0][0] == table.name && is_key(index)) {
            table.key = index.iter().filter_map(|part| table.position(&part[2])).collect();
            // An enumeration sorts by its members' numbers, and compares by their text.
            let sorts_as_it_compares = |&index: &usize| !["enum", "set"].contains(&&*table.columns[index].native.base);
            table.is_ordered = index.iter().all(|part| part[5] == "1") && table.key.iter().all(sorts_as_it_compares);
        }
        tables.insert(&rows[0][0], table);
    }
    Ok(labels.iter().map(|label| tables.get(label).cloned()).collect())
}

fn column(row: &[String]) -> Result<Column> {
    let (base, is_unsigned) = (row[2].as_str(), row[3].contains(" unsigned"));
    let (size, digits, scale) = (row[7].parse().ok(), row[8].parse().ok(), row[9].parse().ok());
    let (kind, length, scale) = match (base, is_unsigned) {
        ("tinyint" | "year", _) | ("smallint", false) => (Kind::Int16, None, None),
        ("smallint" | "mediumint", _) | ("int", false) => (Kind::Int32, None, None),
        ("int", true) | ("bigint", false) => (Kind::Int64, None, None),
        ("bit", _) if digits < Some(64) => (Kind::Int64, None, None),
        ("bigint" | "bit", _) => (Kind::Decimal, Some(20), Some(0)),
        ("decimal", _) => (Kind::Decimal, digits, scale),
        ("float", _) => (Kind::Float32, None, scale),
        ("double", _) => (Kind::Float64, None, scale),
        ("date", _) => (Kind::Date, None, None),
        ("time", _) => (Kind::Time, None, scale),
        ("datetime", _) => (Kind::Timestamp, None, scale),
        ("timestamp", _) => (Kind::Instant, None, scale),
        ("json", _) => (Kind::Json, None, None),
        ("char" | "varchar", _) => (Kind::Text, size, None),
        ("binary" | "varbinary", _) => (Kind::Bytes, size, None),
        _ if row[4].is_empty() => (Kind::Bytes, None, None),
        _ => (Kind::Text, None, None),
    };
    let native = Native {
        declared: row[3].clone(),
        base: base.into(),
        collation: row[4].clone(),
        position: number::<usize>(&row[1])? - 1,
        is_padded: base == "char",
        is_generated: row[6].contains(" GENERATED"),
        is_counter: row[6].contains("auto_increment"),
        ..Native::default()
    };
    Ok(Column { length, scale, is_required: row[5] == "1", native, ..Column::new(&row[0], kind) })
}
