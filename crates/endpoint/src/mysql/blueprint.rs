//! All that MySQL says of a table beside its columns.

use store::Result;

use super::catalog;
use crate::{Blueprint, Engine, Fallback, ForeignKey, Index, Meaning, Sql, Table, sql::FENCE};

pub async fn read(sql: &Sql, table: &Table) -> Result<Blueprint> {
    let (engine, name) = (Engine::Mysql, sql.engine.string(&table.name));
    let ours = format!("table_schema = database() and table_name = {name}");
    // Each column, index and constraint has a line of its own.
    let created = sql.query(&format!("show create table {}", engine.path(table))).await?.concat().swap_remove(1);
    let lines = || {
        created.lines().filter_map(|line| line.strip_prefix("  ")).map(|line| line.strip_suffix(',').unwrap_or(line))
    };
    let after = |start: String| lines().find_map(|line| line.strip_prefix(&start)).map(String::from);
    let collation = sql.text(&format!("select table_collation from information_schema.tables where {ours}")).await?;
    let mut blueprint =
        Blueprint { engine, options: format!("engine = InnoDB collate = {collation}"), ..Blueprint::default() };
    // Said again, the table's own collation would count as the column's.
    let inheriting = |text: String| {
        if text.contains(" CHARACTER SET ") { text } else { text.replacen(&format!(" COLLATE {collation}"), "", 1) }
    };

    for row in sql.query(&format!("select column_name, column_default is null, column_default, extra from information_schema.columns where {ours}")).await? {
        let (column, expression, extra) = (&row[0], row[2].clone(), &row[3]);
        blueprint.definitions.extend(after(format!("{} ", engine.quote(column))).map(|definition| (column.clone(), inheriting(definition))));
        blueprint.only_in_definitions.extend(extra.contains("on update").then(|| format!("that {column} is set on every update")));
        let meaning = match () {
            () if extra.contains("auto_increment") => Meaning::Counter,
            () if row[1] == "1" => continue,
            () if extra.contains("DEFAULT_GENERATED") && expression.starts_with("CURRENT_TIMESTAMP") => Meaning::Now,
            () if extra.contains("DEFAULT_GENERATED") || expression.starts_with("0x") => Meaning::Other,
            () => Meaning::Literal(expression.clone()),
        };
        blueprint.defaults.insert(column.clone(), Fallback { expression, meaning });
    }

    let mut indexes = catalog::indexes(sql, std::slice::from_ref(&table.name)).await?;
    indexes.iter().position(|index| catalog::is_key(index)).into_iter().for_each(|key| drop(indexes.remove(key)));
    for index in indexes {
        let (name, is_plain) = (index[0][1].clone(), index.iter().all(|part| part[5] == "1"));
        let line =
            lines().find(|line| !line.starts_with('`') && line.contains(&format!("KEY {} (", engine.quote(&name))));
        let columns = index.iter().filter(|_| is_plain).map(|part| part[2].clone()).collect();
        blueprint.indexes.push(Index {
            name,
            is_unique: index[0][3] == "1",
            columns,
            definition: line.unwrap_or_default().into(),
        });
    }

    let query = format!(
        "select constraint_name, nullif(referenced_table_schema, database()), k.referenced_table_name,
           lower(concat('on delete ', delete_rule, ' on update ', update_rule)), column_name, referenced_column_name
         from information_schema.key_column_usage as k join information_schema.referential_constraints using (constraint_schema, constraint_name, table_name)
         where {ours} and k.referenced_table_name is not null order by constraint_name, ordinal_position"
    );
    for rows in sql.query(&query).await?.chunk_by(|one, other| one[0] == other[0]) {
        blueprint.foreign_keys.push(ForeignKey {
            name: rows[0][0].clone(),
            parent: (Some(rows[0][1].clone()).filter(|schema| !schema.is_empty()), rows[0][2].clone()),
            actions: rows[0][3].replace("on delete no action", "").replace("on update no action", ""),
            columns: rows.iter().map(|row| row[4].clone()).collect(),
            parent_columns: rows.iter().map(|row| row[5].clone()).collect(),
        });
    }

    let checks = format!(
        "select constraint_name from information_schema.table_constraints where {ours} and constraint_type = 'CHECK'"
    );
    let check = |name: String| {
        Some((after(format!("CONSTRAINT {} ", engine.quote(&name)))?, name)).map(|(text, name)| (name, text))
    };
    blueprint.checks = sql.texts(&checks).await?.into_iter().filter_map(check).collect();
    blueprint.left_out = sql
        .texts(&format!(
            "select concat('trigger ', trigger_name) from information_schema.triggers
             where trigger_schema = database() and event_object_table = {name} and trigger_name not like '{FENCE}%';
             select 'its partitions, whose rows are all in the one table' from information_schema.tables where {ours} and create_options like '%partitioned%'"
        ))
        .await?;
    Ok(blueprint)
}
