//! All that the catalog says of a table beside its columns.

use serde::Deserialize;
use store::{Error, Result};

use super::catalog::KEY_INDEX;
use crate::{Blueprint, Engine, Fallback, ForeignKey, Index, Meaning, Sql, Table, sql::FENCE};

#[derive(Deserialize)]
struct Found {
    /// Each column's name, definition and default.
    columns: Vec<(String, String, Option<String>)>,
    key_name: Option<String>,
    indexes: Vec<(String, bool, Vec<String>, String)>,
    foreign_keys: Vec<ForeignKey>,
    checks: Vec<(String, String)>,
    types: Vec<String>,
    sequences: Vec<(String, String)>,
    left_out: Vec<String>,
}

/// The names of the columns of `relation` that have these numbers, in their order.
fn names(relation: &str, numbers: &str) -> String {
    format!(
        "array(select attname from unnest({numbers}) with ordinality as k (number, place)
                   join pg_attribute on attrelid = {relation} and attnum = number order by place)"
    )
}

fn query(path: &str) -> String {
    let options = "format('start %s increment %s minvalue %s maxvalue %s cache %s %s cycle', seqstart, seqincrement, seqmin, seqmax,
                          seqcache, case when not seqcycle then 'no' end)";
    let (indexed, referring, referred) =
        (names("c.oid", "i.indkey[0:i.indnkeyatts - 1]"), names("c.oid", "conkey"), names("confrelid", "confkey"));
    format!(
        "with recursive used (type, depth) as (
           select atttypid, 0 from pg_attribute where attrelid = {path}::regclass and attnum > 0 and not attisdropped
           union select coalesce(nullif(typbasetype, 0), typelem), depth + 1 from used join pg_type on oid = type where depth < 8)
         select json_build_object(
           'columns', array(
             select json_build_array(attname, concat_ws(' ', format_type(atttypid, atttypmod),
                 case when attcollation <> typcollation then 'collate ' || attcollation::regcollation end,
                 case when attnotnull then 'not null' end,
                 case when attgenerated <> '' then format('generated always as (%s) stored', pg_get_expr(adbin, adrelid)) end,
                 (select format('generated %s as identity (%s)', case attidentity when 'a' then 'always' else 'by default' end, {options})
                  from pg_sequence where attidentity <> '' and seqrelid = pg_get_serial_sequence({path}, attname)::regclass)),
               case when attgenerated = '' then pg_get_expr(adbin, adrelid) end)
             from pg_attribute join pg_type t on t.oid = atttypid left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
             where attrelid = c.oid and attnum > 0 and not attisdropped),
           'key_name', (select relname from pg_class where oid = key.indexrelid),
           'indexes', array(
             select json_build_array(x.relname, i.indisunique,
               case when i.indpred is null and i.indexprs is null and amname = 'btree' then {indexed} else '{{}}' end,
               coalesce((select format('alter table %s add constraint %I %s', c.oid::regclass, conname, pg_get_constraintdef(oid))
                         from pg_constraint where conindid = x.oid and conrelid = c.oid and contype in ('u', 'x')),
                        replace(pg_get_indexdef(x.oid), ' ON ' || case when c.relkind = 'p' then 'ONLY ' else '' end, ' ON ')))
             from pg_index i join pg_class x on x.oid = i.indexrelid join pg_am am on am.oid = x.relam
             where i.indrelid = c.oid and i.indisvalid and i.indexrelid is distinct from key.indexrelid order by x.relname),
           'foreign_keys', array(
             select json_build_object('name', conname, 'columns', {referring}, 'parent_columns', {referred},
               'parent', json_build_array(nullif(nspname, current_schema()), p.relname),
               'actions', lower(coalesce(substring(pg_get_constraintdef(k.oid) from '\\) ((?:MATCH|ON|DEFERRABLE)[A-Z ]*?)(?: NOT VALID)?$'), '')))
             from pg_constraint k join pg_class p on p.oid = confrelid join pg_namespace n on n.oid = p.relnamespace
             where conrelid = c.oid and contype = 'f' and conparentid = 0 order by conname),
           'checks', array(
             select json_build_array(conname, pg_get_constraintdef(oid)) from pg_constraint where conrelid = c.oid and contype = 'c'),
           'types', array(
             select statement from used join pg_type t on t.oid = type join pg_namespace n on n.oid = typnamespace,
               lateral (values (case when nspname <> current_schema() then format('create schema %I', nspname) end), (coalesce(
                 (select format('create extension if not exists %I', extname) from pg_depend join pg_extension e on e.oid = refobjid
                  where objid = t.oid and deptype = 'e'),
                 case typtype
                   when 'e' then format('create type %s as enum (%s)', t.oid::regtype,
                     (select string_agg(quote_literal(enumlabel), ', ' order by enumsortorder) from pg_enum where enumtypid = t.oid))
                   when 'd' then concat_ws(' ', 'create domain', t.oid::regtype, 'as', format_type(typbasetype, typtypmod),
                     'default ' || typdefault, (select string_agg(pg_get_constraintdef(oid), ' ') from pg_constraint where contypid = t.oid))
                   when 'c' then format('create type %s as (%s)', t.oid::regtype,
                     (select string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' order by attnum)
                      from pg_attribute where attrelid = typrelid and attnum > 0 and not attisdropped))
                 end))) as statements (statement)
             where nspname !~ '^pg_|^information_schema$' and statement is not null order by depth desc, t.oid, statement !~ '^create schema'),
           'sequences', array(
             select json_build_array(format('create sequence %s as %s %s', seqrelid::regclass, seqtypid::regtype, {options}),
               case when seqrelid = pg_get_serial_sequence({path}, attname)::regclass
                 then format('alter sequence %s owned by %s.%I', seqrelid::regclass, c.oid::regclass, attname) else '' end)
             from pg_attrdef d join pg_attribute on (adrelid, adnum) = (attrelid, attnum)
             join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid join pg_sequence on seqrelid = refobjid
             where adrelid = c.oid),
           'left_out', array(
             select 'trigger ' || tgname from pg_trigger where tgrelid = c.oid and not tgisinternal and tgname <> '{FENCE}'
             union all select 'policy ' || polname from pg_policy where polrelid = c.oid
             union all select 'rule ' || rulename from pg_rewrite where ev_class = c.oid and c.relkind <> 'v'
             union all select 'its partitions, whose rows are all in the one table' where c.relkind = 'p'
             union all select 'what it inherits from' where exists (select from pg_inherits where inhrelid = c.oid)
             union all select 'its grants' where c.relacl is not null
             union all select 'its storage options' where c.reloptions is not null
             union all select 'its comments' where exists (select from pg_description where objoid = c.oid)))
         from pg_class c left join lateral ({KEY_INDEX}) as key on true where c.oid = {path}::regclass"
    )
}

pub async fn read(sql: &Sql, table: &Table) -> Result<Blueprint> {
    let text = sql.text(&query(&sql.engine.string(&sql.engine.path(table)))).await?;
    let Found { columns, key_name, indexes, foreign_keys, checks, types, sequences, left_out } =
        serde_json::from_str(&text).map_err(|error| Error::failed(format!("the catalog cannot be read: {error}")))?;
    let fallback = |(name, _, expression): &(String, String, Option<String>)| {
        Some((name.clone(), Fallback { meaning: meaning(expression.as_ref()?), expression: expression.clone()? }))
    };
    Ok(Blueprint {
        engine: Engine::Postgres,
        defaults: columns.iter().filter_map(fallback).collect(),
        definitions: columns.into_iter().map(|(name, definition, _)| (name, definition)).collect(),
        indexes: indexes
            .into_iter()
            .map(|(name, is_unique, columns, definition)| Index { name, is_unique, columns, definition })
            .collect(),
        key_name,
        foreign_keys,
        checks,
        types,
        sequences,
        left_out,
        ..Blueprint::default()
    })
}

fn meaning(expression: &str) -> Meaning {
    let quoted = expression.strip_prefix('\'').and_then(|rest| rest.rsplit_once("'::")).map(|(text, _)| text);
    match (expression, quoted.filter(|text| !text.replace("''", "").contains('\''))) {
        (_, Some(text)) => Meaning::Literal(text.replace("''", "'")),
        ("now()" | "CURRENT_TIMESTAMP" | "LOCALTIMESTAMP", _) => Meaning::Now,
        _ if expression.starts_with("nextval(") => Meaning::Counter,
        _ if ["true", "false"].contains(&expression) || expression.parse::<f64>().is_ok() => {
            Meaning::Literal(expression.into())
        }
        _ => Meaning::Other,
    }
}
