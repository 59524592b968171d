//! Tables and columns, as the catalog has them.

use store::Result;

use crate::{Column, Engine, Kind, Native, Sql, Table, sql::number};

pub const TABLES: &str = "
    select case when nspname = current_schema() then '' else nspname || '.' end || relname
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where relkind in ('r', 'p') and not relispartition and nspname !~ '^pg_|^information_schema$'
      and not exists (select from pg_depend where objid = c.oid and deptype = 'e')
    order by 1";

pub const OTHER_OBJECTS: &str = "
    select what from (
      select c.oid, relnamespace, case relkind when 'S' then 'sequence ' when 'f' then 'foreign table ' else 'view ' end || c.oid::regclass
      from pg_class c where relkind in ('v', 'm', 'f')
        or relkind = 'S' and not exists (select from pg_depend where objid = c.oid and deptype = 'i'
                                           or refobjid = c.oid and classid = 'pg_attrdef'::regclass)
      union all select oid, pronamespace, 'function ' || proname from pg_proc where proname !~ '^_cartage_'
    ) as objects (oid, schema, what) join pg_namespace n on n.oid = schema
    where nspname !~ '^pg_|^information_schema$' and not exists (select from pg_depend where objid = objects.oid and deptype = 'e')
    order by 1";

/// Of physical standbys only: a logical one may be ours.
pub const REPLICA_LAG: &str = "
    select extract(epoch from max(replay_lag)) from pg_stat_replication
    where replay_lsn < sent_lsn and pid not in (select coalesce(active_pid, 0) from pg_replication_slots where slot_type = 'logical')";

/// The types whose binary form is a cell. Any other is read and written as text.
const KINDS: [(&str, Kind); 17] = [
    ("boolean", Kind::Boolean),
    ("smallint", Kind::Int16),
    ("integer", Kind::Int32),
    ("bigint", Kind::Int64),
    ("numeric", Kind::Decimal),
    ("real", Kind::Float32),
    ("double precision", Kind::Float64),
    ("text", Kind::Text),
    ("character varying", Kind::Text),
    ("bpchar", Kind::Text),
    ("bytea", Kind::Bytes),
    ("uuid", Kind::Uuid),
    ("date", Kind::Date),
    ("time without time zone", Kind::Time),
    ("timestamp without time zone", Kind::Timestamp),
    ("timestamp with time zone", Kind::Instant),
    ("jsonb", Kind::Json),
];

pub fn is_sent_as_binary(column: &Column) -> bool {
    KINDS.iter().any(|(name, _)| *name == column.native.base)
}

/// For `pg_class c`, the index that is its key: the primary one, or else a unique one with no NULLs.
pub(super) const KEY_INDEX: &str = "
    select * from pg_index
    where indrelid = c.oid and indisunique and indisvalid and indpred is null and indexprs is null
      and not exists (select from pg_attribute where attrelid = c.oid and not attnotnull and attnum = any (indkey[0:indnkeyatts - 1]))
    order by indisprimary desc, indisreplident desc, indexrelid limit 1";

pub async fn describe(sql: &Sql, labels: &[String]) -> Result<Vec<Option<Table>>> {
    let query = format!(
        "select label, case when nspname <> current_schema() then nspname end, relname, relkind = 'p',
           attname, attnum, atttypid, format_type(atttypid, atttypmod), format_type(coalesce(nullif(typbasetype, 0), atttypid), -1),
           greatest(atttypmod, typtypmod), attnotnull, attgenerated <> '',
           attidentity <> '' or coalesce(pg_get_expr(adbin, adrelid) ~ '^nextval\\([^()]*\\)$', false),
           case when attcollation <> typcollation then attcollation::regcollation end,
           array_position(key.indkey[0:key.indnkeyatts - 1], attnum),
           concat(c.oid, ':', pg_attribute.xmin, (select md5(string_agg(enumlabel, ',' order by oid)) from pg_enum where enumtypid in (t.oid, typelem, typbasetype)),
             case when attnum = c.first then (select md5(string_agg(pg_relation_filenode(relid)::text, ',' order by relid)) from pg_partition_tree(c.oid)) end)
         from (select c.oid, c.relname, c.relkind, nspname,
                 case when relkind = 'p' then (select min(attnum) from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) end as first,
                 unnest(array[nspname || '.' || relname, case when nspname = current_schema() then relname end]) as label
               from pg_class c join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p', 'v', 'm', 'f')) as c
         left join lateral ({KEY_INDEX}) as key on true
         join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
         join pg_type t on t.oid = atttypid
         left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
         where label in ({}) order by label, c.oid, attnum",
        sql.engine.strings(labels)
    );
    let (answer, mut tables) = (sql.query(&query).await?, std::collections::HashMap::new());
    for rows in answer.chunk_by(|one, other| one[..3] == other[..3]) {
        let mut key: Vec<_> =
            rows.iter().enumerate().filter_map(|(index, row)| Some((row[14].parse::<u32>().ok()?, index))).collect();
        key.sort();
        let table = Table {
            schema: Some(rows[0][1].clone()).filter(|schema| !schema.is_empty()),
            name: rows[0][2].clone(),
            columns: rows.iter().map(|row| column(&row[4..])).collect::<Result<_>>()?,
            is_ordered: !key.is_empty(),
            key: key.into_iter().map(|(_, index)| index).collect(),
            engine: Engine::Postgres,
            storage: rows.iter().map(|row| row[15].as_str()).collect(),
            is_partitioned: rows[0][3] == "t",
            ..Table::default()
        };
        tables.insert(&rows[0][0], table);
    }
    Ok(labels.iter().map(|label| tables.get(label).cloned()).collect())
}

fn column(row: &[String]) -> Result<Column> {
    let (base, modifier) = (&row[4], number::<i32>(&row[5])?);
    let known = KINDS.iter().chain(&[("json", Kind::Json)]).find(|(name, _)| name == base).map(|(_, kind)| *kind);
    let (length, scale) = match known.filter(|_| modifier >= 0) {
        Some(Kind::Text) => (Some(modifier - 4), None),
        // The scale is a signed number of 11 bits.
        Some(Kind::Decimal) => (Some((modifier - 4) >> 16), Some((modifier - 4) << 21 >> 21)),
        Some(_) => (None, Some(modifier)),
        None => (None, None),
    };
    let native = Native {
        declared: row[3].clone(),
        base: base.clone(),
        collation: row[9].clone(),
        position: number(&row[1])?,
        type_id: number(&row[2])?,
        is_padded: base == "bpchar",
        is_generated: row[7] == "t",
        is_counter: row[8] == "t",
    };
    let (length, is_required) = (length.map(|length| length as u32), row[6] == "t");
    Ok(Column { length, scale, is_required, native, ..Column::new(&row[0], known.unwrap_or_default()) })
}
