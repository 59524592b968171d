//! What is missing before tables can be followed or written, each with its fix.

use std::collections::HashMap;

use store::Result;

use crate::{Sql, Table, sql::FENCE};

const NEEDED: [(&str, &str, &str); 5] = [
    ("log_bin", "ON", "start the server with --log-bin"),
    ("binlog_format", "ROW", "run SET PERSIST binlog_format = 'ROW'"),
    ("binlog_row_image", "FULL", "run SET PERSIST binlog_row_image = 'FULL'"),
    ("gtid_mode", "ON", "start the server with --gtid-mode=ON --enforce-gtid-consistency=ON"),
    ("binlog_transaction_compression", "OFF", "run SET PERSIST binlog_transaction_compression = OFF"),
];

/// The privileges in `wanted` that the user lacks `on` the server or on its database, as one fix.
async fn lacking(sql: &Sql, wanted: &[&str], is_global: bool) -> Result<Option<String>> {
    let database = format!("{}.*", sql.engine.quote(&sql.login.database));
    let grants = sql.texts("show grants").await?;
    // A grant on some tables, or on a pattern of databases, is left for the server to judge.
    let gives = |grant: &String, privilege: &str| {
        let (list, place) = grant.trim_start_matches("GRANT ").split_once(" ON ").unwrap_or_default();
        (place.starts_with("*.*") || !is_global)
            && list.split(", ").any(|given| [privilege, "ALL PRIVILEGES"].contains(&given))
    };
    let lacked: Vec<_> =
        wanted.iter().copied().filter(|privilege| !grants.iter().any(|grant| gives(grant, privilege))).collect();
    let (user, lacked) = (sql.text("select current_user()").await?, lacked.join(", "));
    let account = user.rsplit_once('@').map(|(name, host)| format!("'{name}'@'{host}'")).unwrap_or_default();
    let place = if is_global { "*.*" } else { &database };
    Ok((!lacked.is_empty()).then(|| format!("the user lacks {lacked}; run GRANT {lacked} ON {place} TO {account}")))
}

fn names<'a>(sql: &Sql, tables: impl Iterator<Item = &'a Table>) -> String {
    sql.engine.strings(&tables.map(|table| table.name.clone()).chain([String::new()]).collect::<Vec<_>>())
}

pub async fn following(sql: &Sql, tables: &[Table]) -> Result<Vec<String>> {
    let variables = sql.query("show global variables").await?;
    let variables: HashMap<_, _> = variables.iter().map(|row| (row[0].as_str(), row[1].as_str())).collect();
    let wrong = |(name, wanted, fix): (&str, &str, &str)| {
        variables.get(name).filter(|value| **value != wanted).map(|value| format!("{name} is {value}; {fix}"))
    };
    let mut missing: Vec<_> = NEEDED.into_iter().filter_map(wrong).collect();
    missing.extend(lacking(sql, &["REPLICATION SLAVE", "REPLICATION CLIENT"], true).await?);
    if tables.iter().any(|table| table.key.is_empty()) {
        missing.extend(lacking(sql, &["LOCK TABLES"], false).await?);
    }
    // InnoDB's own cascades never reach the log.
    if variables.get("innodb_native_foreign_keys") != Some(&"OFF") {
        let query = format!(
            "select concat('the foreign key ', constraint_name, ' of ', table_name, ' cascades, which the binary log does not show; ',
               'make it RESTRICT while the table is followed, or use MySQL 9.6 or later')
             from information_schema.referential_constraints where constraint_schema = database() and table_name in ({})
               and (delete_rule in ('CASCADE', 'SET NULL') or update_rule in ('CASCADE', 'SET NULL'))",
            names(sql, tables.iter())
        );
        missing.extend(sql.texts(&query).await?);
    }
    Ok(missing)
}

pub async fn writing(sql: &Sql, tables: &[&Table]) -> Result<Vec<String>> {
    let names = names(sql, tables.iter().copied());
    let query = format!(
        "select 'it is read-only; name its primary' from dual where @@super_read_only;
         select concat(table_name, ' has no transactions; run ALTER TABLE ', table_name, ' ENGINE = InnoDB') from information_schema.tables
         where table_schema = database() and table_name in ({names}) and not engine <=> 'InnoDB';
         select concat('the trigger ', trigger_name, ' of ', event_object_table, ' would act on copied rows; ',
           'drop it, or make it do nothing when @cartage_writing is set')
         from information_schema.triggers where trigger_schema = database() and event_object_table in ({names})
           and trigger_name not like '{FENCE}%' and action_statement not like '%@cartage_writing%'"
    );
    let lacked = lacking(sql, &["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP"], false).await?;
    Ok(sql.texts(&query).await?.into_iter().chain(lacked).collect())
}

pub async fn fencing(sql: &Sql) -> Result<Vec<String>> {
    let may_log_triggers = sql.text("select @@log_bin_trust_function_creators").await? == "1"
        || lacking(sql, &["SUPER"], true).await?.is_none();
    let setting = (!may_log_triggers)
        .then(|| "the fence is triggers; run SET PERSIST log_bin_trust_function_creators = 1".into());
    Ok(lacking(sql, &["TRIGGER"], false).await?.into_iter().chain(setting).collect())
}
