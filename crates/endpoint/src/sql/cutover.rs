//! What a cutover does to a SQL database: the fence, the counters, and the check of foreign keys.
//!
//! The fence is triggers that refuse every write but cartage's own. So it covers open sessions, and outlasts any crash.

use store::{
    Error, ErrorKind, Result,
    checksum::{Algorithm, Checksum},
};

use super::number;
use crate::{Database, Endpoint, ForeignKey, Sql, Table, mysql, postgres};

pub(crate) const FENCE: &str = "_cartage_fence";
const REFUSAL: &str = "'cartage has fenced this table for a cutover: write to the new database'";

impl Sql {
    /// That of a function beside the table, or the start of those of its triggers.
    fn fence_name(&self, table: &Table) -> String {
        let name = format!("{FENCE}_{}", &Checksum::of(Algorithm::Sha256, table.label().as_bytes()).hex()[..16]);
        if self.is_postgres() { self.engine.path_of(table.schema.as_deref(), &name) } else { name }
    }

    /// A statement whose client has died still runs to its end. So each waits for the last, or a fence could go up after it
    /// was lifted.
    async fn in_turn(&self, statements: &str) -> Result<()> {
        let lock = format!("concat('{FENCE} ', left(database(), 40))");
        let wrapped = match self.is_postgres() {
            true => format!("select pg_advisory_xact_lock(hashtextextended('{FENCE}', 0)); {statements}"),
            false => format!("do get_lock({lock}, -1); {statements}; do release_lock({lock})"),
        };
        self.query(&wrapped).await.map(drop)
    }

    /// What keeps these tables from being fenced, each with its fix.
    pub async fn check_fencing(&self, tables: &[&Table]) -> Result<Vec<String>> {
        if self.is_postgres() {
            postgres::preflight::fencing(self, tables).await
        } else {
            mysql::preflight::fencing(self).await
        }
    }

    /// A partition can be written directly, so each needs a trigger.
    async fn fenced_paths(&self, table: &Table) -> Result<Vec<String>> {
        let path = self.engine.path(table);
        match table.is_partitioned {
            true => {
                self.texts(&format!("select relid::text from pg_partition_tree({})", self.engine.string(&path))).await
            }
            false => Ok(vec![path]),
        }
    }

    /// Waits a second or two for the transactions that have written to the table. It never holds one table while it waits
    /// for another, so it cannot deadlock with them.
    pub async fn fence(&self, table: &Table) -> Result<()> {
        let (name, path) = (self.fence_name(table), self.engine.path(table));
        let statements: Vec<_> = match self.is_postgres() {
            true => {
                let function = format!(
                    "create or replace function {name}() returns trigger language plpgsql as $$ begin
                       if current_setting('cartage.writing', true) is distinct from 'on' then
                         raise {REFUSAL} using errcode = 'read_only_sql_transaction';
                       end if;
                       return null;
                     end $$"
                );
                let trigger = |path| {
                    format!(
                        "set local lock_timeout = 1000; {function};
                         create or replace trigger {FENCE} before insert or update or delete or truncate on {path}
                           for each statement execute function {name}();
                         alter table {path} enable always trigger {FENCE}"
                    )
                };
                self.fenced_paths(table).await?.into_iter().map(trigger).collect()
            }
            false => {
                let trigger = |event| {
                    format!(
                        "set lock_wait_timeout = 1;
                         create trigger {name}_{event} before {event} on {path} for each row
                           if @cartage_writing is null then signal sqlstate '45000' set message_text = {REFUSAL}; end if;
                         set lock_wait_timeout = default"
                    )
                };
                ["insert", "update", "delete"].map(trigger).into()
            }
        };
        for statement in statements {
            self.in_turn(&statement)
                .await
                .or_else(|error| if error.is(ErrorKind::Changed) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// Succeeds if there is no fence.
    pub async fn lift_fence(&self, table: &Table) -> Result<()> {
        let name = self.fence_name(table);
        self.in_turn("select 1").await?;
        if !self.is_postgres() {
            let drop_all = ["insert", "update", "delete"].map(|event| format!("drop trigger if exists {name}_{event}"));
            let is_fenced = format!(
                "select 1 from information_schema.triggers where trigger_schema = database() and trigger_name like '{name}%'"
            );
            return if self.text(&is_fenced).await?.is_empty() {
                Ok(())
            } else {
                self.query(&drop_all.join(";")).await.map(drop)
            };
        }
        if self.text(&format!("select to_regproc({})", self.engine.string(&name))).await?.is_empty() {
            return Ok(());
        }
        // Dropping a trigger waits for every reader, so it is made harmless first, and may then be left.
        let harmless =
            format!("create or replace function {name}() returns trigger language plpgsql as 'begin return null; end'");
        self.query(&harmless).await?;
        drop(self.query(&format!("set local lock_timeout = 300; drop function {name} cascade")).await);
        Ok(())
    }

    /// The sequence of a column, and whether it counts down.
    async fn sequence(&self, table: &Table, column: &str) -> Result<(String, bool)> {
        let (path, column) = (self.engine.string(&self.engine.path(table)), self.engine.string(column));
        let query = format!(
            "select seqrelid::regclass, seqincrement < 0 from pg_sequence
             where seqrelid = pg_get_serial_sequence({path}, {column})::regclass or seqrelid in (
               select refobjid from pg_depend
               join pg_attrdef on classid = 'pg_attrdef'::regclass and objid = pg_attrdef.oid
               join pg_attribute on (attrelid, attnum) = (adrelid, adnum)
               where attrelid = {path}::regclass and attname = {column})"
        );
        let row = self.query(&query).await?.pop().unwrap_or_default();
        Ok((row.first().cloned().unwrap_or_default(), row.get(1).is_some_and(|flag| flag == "t")))
    }

    /// The last value that a column's counter has given out.
    pub async fn counter(&self, table: &Table, column: &str) -> Result<i128> {
        let query = match self.is_postgres() {
            true => {
                let (sequence, is_down) = self.sequence(table, column).await?;
                format!("select last_value {} (not is_called)::int from {sequence}", if is_down { "+" } else { "-" })
            }
            false => format!(
                "select coalesce(auto_increment, 1) - 1 from information_schema.tables where table_schema = database() and table_name = {}",
                self.engine.string(&table.label())
            ),
        };
        number(&self.text(&query).await?)
    }

    /// Moves a column's counter past `used` and past every value in the column. It never moves it back.
    pub async fn advance_counter(&self, table: &Table, column: &str, used: Option<i128>) -> Result<()> {
        let (path, own) = (self.engine.path(table), self.counter(table, column).await?);
        let (sequence, is_down) =
            if self.is_postgres() { self.sequence(table, column).await? } else { Default::default() };
        let furthest =
            format!("select {}({}) from {path}", if is_down { "min" } else { "max" }, self.engine.quote(column));
        let values = self.text(&furthest).await?.parse().ok().into_iter().chain(used).chain([own]);
        let statement = match if is_down { values.min() } else { values.max() }.unwrap_or(own) {
            last if last == own => return Ok(()),
            last if self.is_postgres() => format!("select setval({}, {last})", self.engine.string(&sequence)),
            last => format!("alter table {path} auto_increment = {}", last + 1),
        };
        self.query(&statement).await.map(drop)
    }

    /// Moves each of this database's sequences up to the one of the same name in `source`. With `tables`, only those that
    /// their defaults use. MySQL has none.
    pub async fn carry_sequences(&self, source: &Self, tables: Option<&[&Table]>) -> Result<()> {
        if !self.is_postgres() || !source.is_postgres() {
            return Ok(());
        }
        let used = tables.map_or(String::new(), |tables| {
            let paths = source.engine.strings(&Vec::from_iter(tables.iter().map(|table| source.engine.path(table))));
            format!(
                "and seqrelid in (select refobjid from pg_depend join pg_attrdef on classid = 'pg_attrdef'::regclass
                                  and objid = pg_attrdef.oid where adrelid = any (array[{paths}]::regclass[]))"
            )
        });
        let last = "case when has_sequence_privilege(seqrelid, 'select, usage') then pg_sequence_last_value(seqrelid)::text else '?' end";
        let theirs = format!(
            "select seqrelid::regclass, {last} from pg_sequence join pg_class c on c.oid = seqrelid where relpersistence <> 't' {used}"
        );
        let values: Vec<_> = source
            .query(&theirs)
            .await?
            .iter()
            .filter(|row| !row[1].is_empty())
            .map(|row| format!("({})", self.engine.strings(row)))
            .collect();
        if values.is_empty() {
            return Ok(());
        }
        let shared = format!(
            "from (values {}) as theirs (name, last) join pg_sequence on seqrelid = to_regclass(name)",
            values.join(", ")
        );
        if let Some(name) = self.texts(&format!("select name {shared} where last = '?'")).await?.first() {
            return Err(Error::new(ErrorKind::Denied, format!("the sequence {name} may not be read"))
                .at(source.name())
                .hint("grant SELECT on it"));
        }
        let is_behind = "coalesce(sign(seqincrement) * (last::numeric - pg_sequence_last_value(seqrelid)) > 0, true)";
        self.query(&format!("select setval(seqrelid, last::bigint) {shared} where {is_behind}")).await.map(drop)
    }

    /// Rows are written with foreign keys unchecked, since they come in any order. This names each key that rows break.
    pub async fn broken_foreign_keys(&self, table: &Table) -> Result<Vec<String>> {
        let (engine, mut broken) = (self.engine, Vec::new());
        for ForeignKey { name, columns, parent, parent_columns, .. } in self.blueprint(table).await?.foreign_keys {
            let pairs =
                || columns.iter().zip(&parent_columns).map(|(own, theirs)| (engine.quote(own), engine.quote(theirs)));
            let query = format!(
                "select count(*) from {} as child where {} and not exists (select 1 from {} as parent where {})",
                engine.only(table),
                pairs().map(|(own, _)| format!("child.{own} is not null")).collect::<Vec<_>>().join(" and "),
                parent.0.iter().chain([&parent.1]).map(|part| engine.quote(part)).collect::<Vec<_>>().join("."),
                pairs().map(|(own, theirs)| format!("parent.{theirs} = child.{own}")).collect::<Vec<_>>().join(" and "),
            );
            let count: u64 = number(&self.text(&query).await?)?;
            broken.extend((count > 0).then(|| format!("foreign key {name} is broken by {count} of its rows")));
        }
        Ok(broken)
    }
}
