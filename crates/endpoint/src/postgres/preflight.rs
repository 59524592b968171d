//! What is missing before tables can be followed or written, each with its fix.

use store::Result;

use super::catalog::KEY_INDEX;
use crate::{Sql, Table, sql::FENCE};

/// Each of the tables as `c`, with `root` for the one that it is a partition of, or for itself.
fn with_tables<'a>(sql: &Sql, tables: impl Iterator<Item = &'a Table>) -> String {
    let paths = sql.engine.strings(&tables.map(|table| sql.engine.path(table)).collect::<Vec<_>>());
    format!(
        "with c as (
           select c.*, c.oid::regclass as name, root from unnest(array[{paths}]::regclass[]) as root
           join pg_class c on c.oid = root or c.oid in (select relid from pg_partition_tree(root)))"
    )
}

pub async fn following(sql: &Sql, tables: &[Table]) -> Result<Vec<String>> {
    let query = format!(
        "{} select 'following needs PostgreSQL 14 or later' where current_setting('server_version_num')::int < 140000
         union all select 'it is a standby; name its primary' where pg_is_in_recovery()
         union all select format('wal_level is %s; run ALTER SYSTEM SET wal_level = logical, and restart the server', setting)
           from pg_settings where name = 'wal_level' and setting <> 'logical'
         union all select format('too few of %1$s are free; raise it with ALTER SYSTEM SET %1$s = %2$s, and restart the server', name, used + 4)
           from pg_settings join (values ('max_replication_slots', (select count(*) from pg_replication_slots)),
                                         ('max_wal_senders', (select count(*) from pg_stat_replication))) as u (name, used) using (name)
           where setting::int <= used
         union all select format('the user may not replicate; run ALTER ROLE %I REPLICATION', rolname) from pg_roles
           where rolname = current_user and not rolsuper and not rolreplication
             and not exists (select from pg_roles where rolname = 'rds_replication' and pg_has_role(oid, 'member'))
         union all select format('the user may not create a publication; run GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
           where not has_database_privilege(current_database(), 'create')
         union all select format('only the owner of %s may publish it; run GRANT %s TO %I', name, relowner::regrole, current_user)
           from c where oid = root and not pg_has_role(relowner, 'usage')
         union all select format('%s is not a table, so it has no changes to follow; leave it out', name) from c where relkind not in ('r', 'p')
         union all select format('%1$s is unlogged; run ALTER TABLE %1$s SET LOGGED', name) from c where relpersistence <> 'p'
         union all select format('two rows of %s can share its key for a moment, which a stream cannot show; make the key NOT DEFERRABLE', name)
           from c join lateral ({KEY_INDEX}) as key on true where oid = root and not key.indimmediate
         union all select format('%s is partitioned and has no primary key, so a new partition would fail its own updates once published; give it one', name)
           from c where relkind = 'p' and oid = root and not exists (select from pg_index where indrelid = c.oid and indisprimary)
         union all select format('%1$s has no replica identity to follow it by, and publishing it so would fail its own updates; '
             'run ALTER TABLE %1$s REPLICA IDENTITY %2$s', name,
             case when key.indimmediate then format('USING INDEX %I', (select relname from pg_class where oid = key.indexrelid)) else 'FULL' end)
           from c left join lateral ({KEY_INDEX}) as key on true
           where relkind = 'r' and key.indimmediate is not false and not coalesce(relreplident = 'f'
             or key.indimmediate and (relreplident = 'd' and key.indisprimary or key.indisreplident), false)",
        with_tables(sql, tables.iter())
    );
    sql.texts(&query).await
}

pub async fn writing(sql: &Sql, tables: &[&Table]) -> Result<Vec<String>> {
    let query = format!(
        "{} select 'it is read-only; name its primary' where current_setting('transaction_read_only')::bool
         union all select format('the user may not create tables; run GRANT CREATE ON SCHEMA %I TO %I', current_schema(), current_user)
           where not has_schema_privilege(current_schema(), 'create')
         union all select format('%s is not a table; name one', name) from c where relkind not in ('r', 'p')
         union all select format('the user may not write to %1$s; run GRANT SELECT, INSERT, UPDATE, DELETE ON %1$s TO %2$I', name, current_user)
           from c where oid = root and not (has_table_privilege(oid, 'select') and has_table_privilege(oid, 'insert'))
         union all (select format('%s has triggers or foreign keys, which must not act on copied rows; '
             'run GRANT SET ON PARAMETER session_replication_role TO %I', name, current_user)
           from c join pg_trigger on tgrelid = c.oid and tgenabled = 'O' and tgname <> '{FENCE}'
           where current_setting('session_replication_role') <> 'replica' limit 1)",
        with_tables(sql, tables.iter().copied())
    );
    sql.texts(&query).await
}

pub async fn fencing(sql: &Sql, tables: &[&Table]) -> Result<Vec<String>> {
    let query = format!(
        "{} select distinct format('the fence is a function in the schema %1$s; run GRANT CREATE ON SCHEMA %1$s TO %2$I', relnamespace::regnamespace, current_user)
         from c where oid = root and not has_schema_privilege(relnamespace, 'create')",
        with_tables(sql, tables.iter().copied())
    );
    sql.texts(&query).await
}
