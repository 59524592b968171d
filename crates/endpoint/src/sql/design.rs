//! The statements that make a table. Within one engine they repeat the source's own words; across two, what both can say.

use store::checksum::{Algorithm, Checksum};

use crate::*;

/// What fits an InnoDB index, at four bytes a character.
const MYSQL_KEY_CHARACTERS: usize = 760;
const MYSQL_LONGEST_VARCHAR: u32 = 1000;

pub(super) fn design(engine: Engine, table: &Table, blueprint: &Blueprint) -> Design {
    let is_verbatim = blueprint.is_verbatim && blueprint.engine == engine;
    let mut design = Design { steps: Vec::new(), left_out: blueprint.left_out.clone() };
    let computed = table
        .columns
        .iter()
        .filter(|column| column.native.is_generated)
        .map(|it| format!("how {} is computed", it.name));
    design.left_out.extend(computed.chain(blueprint.only_in_definitions.iter().cloned()).filter(|_| !is_verbatim));
    let mut designer = Designer { engine, table, blueprint, is_verbatim, path: engine.path(table), design };
    designer.table();
    designer.defaults();
    designer.indexes();
    designer.constraints();
    designer.design
}

struct Designer<'a> {
    engine: Engine,
    table: &'a Table,
    blueprint: &'a Blueprint,
    is_verbatim: bool,
    path: String,
    design: Design,
}

impl Designer<'_> {
    fn is_postgres(&self) -> bool {
        self.engine == Engine::Postgres
    }

    fn is_same_engine(&self) -> bool {
        self.engine == self.blueprint.engine
    }

    /// Engines differ in how widely a name must be unique, so one that moves is made unique to its table.
    fn name(&self, original: &str) -> String {
        if self.is_verbatim {
            return self.engine.quote(original);
        }
        let digest = Checksum::of(Algorithm::Sha256, format!("{} {original}", self.path).as_bytes()).hex();
        self.engine.quote(&format!("{}_{}", &original[..original.floor_char_boundary(54)], &digest[..8]))
    }

    fn table(&mut self) {
        let Self { engine, table, blueprint, .. } = *self;
        if let Some(schema) = table.schema.as_ref().filter(|_| self.is_postgres()) {
            self.design.require(Phase::BeforeRows, format!("create schema {}", engine.quote(schema)));
        }
        for statement in blueprint.types.iter().filter(|_| blueprint.engine == engine) {
            self.design.require(Phase::BeforeRows, statement.clone());
        }
        let define = |column: &Column| match blueprint.definitions.get(&column.name).filter(|_| self.is_verbatim) {
            Some(definition) => format!("{} {definition}", engine.quote(&column.name)),
            None => format!("{} {}", engine.quote(&column.name), self.definition(column)),
        };
        let mut parts: Vec<_> = table.columns.iter().map(define).collect();
        let key = format!("primary key ({})", engine.quote_all(&table.key_names()));
        if !self.is_postgres() {
            parts.extend((!table.key.is_empty()).then(|| key.clone()));
            // A counter must lead some index.
            let counters = table
                .columns
                .iter()
                .enumerate()
                .filter(|(index, it)| self.counts(it) && table.key.first() != Some(index));
            parts.extend(counters.map(|(_, column)| format!("key ({})", engine.quote(&column.name))));
        }
        let options = if self.is_verbatim { &blueprint.options } else { "" };
        self.design.require(Phase::BeforeRows, format!("create table {} ({}) {options}", self.path, parts.join(", ")));
        match (self.is_postgres(), &blueprint.key_name) {
            (false, _) => {}
            // Without it, such a table could not be followed in its turn.
            _ if table.key.is_empty() => {
                self.design.require(Phase::BeforeRows, format!("alter table {} replica identity full", self.path))
            }
            (_, Some(name)) if self.is_verbatim => self
                .design
                .require(Phase::Key, format!("alter table {} add constraint {} {key}", self.path, engine.quote(name))),
            _ => self.design.require(Phase::Key, format!("alter table {} add {key}", self.path)),
        }
    }

    /// MySQL allows one counter a table, and only of integers.
    fn counts(&self, column: &Column) -> bool {
        let is_counter = |column: &&Column| {
            column.native.is_counter && (column.kind.is_integer() || column.native.declared.contains("unsigned"))
        };
        match self.is_postgres() {
            true => is_counter(&column),
            false => self.table.columns.iter().find(is_counter) == Some(column),
        }
    }

    fn refers(&self, column: &Column) -> bool {
        self.blueprint.foreign_keys.iter().any(|key| key.columns.contains(&column.name))
    }

    fn definition(&self, column: &Column) -> String {
        let Native { declared, collation, .. } = &column.native;
        let kind = match self.is_postgres() {
            _ if self.is_same_engine() && !declared.is_empty() && collation.is_empty() => declared.clone(),
            _ if self.is_same_engine() && !declared.is_empty() => format!("{declared} collate {collation}"),
            // Only integers can count or refer to a counter, and none gets to where the two differ.
            true if declared.starts_with("bigint") && (self.counts(column) || self.refers(column)) => "bigint".into(),
            true => postgres_type(column),
            false => mysql_type(column, self.indexed_characters(column)),
        };
        let counter = match (self.counts(column), self.is_postgres()) {
            (false, _) => "",
            (_, true) => " generated by default as identity",
            (_, false) => " auto_increment",
        };
        format!("{kind}{}{counter}", if column.is_required { " not null" } else { "" })
    }

    /// The most that a column of text or bytes can have if MySQL is to keep it in a key.
    fn indexed_characters(&self, column: &Column) -> Option<usize> {
        let unique = self.blueprint.indexes.iter().filter(|index| index.is_unique).map(|index| index.columns.clone());
        let foreign = self.blueprint.foreign_keys.iter().map(|key| key.columns.clone());
        let keys = unique.chain(foreign).chain([self.table.key_names()]).filter(|names| names.contains(&column.name));
        keys.map(|names| MYSQL_KEY_CHARACTERS / names.len()).min()
    }

    fn defaults(&mut self) {
        let Self { engine, table, blueprint, .. } = *self;
        for (create, tie) in blueprint.sequences.iter().filter(|_| self.is_verbatim) {
            self.design.steps.extend([create, tie].into_iter().filter(|it| !it.is_empty()).map(|statement| Step {
                phase: Phase::BeforeRows,
                statement: statement.clone(),
                optional: None,
            }));
        }
        for column in table.columns.iter().filter(|_| self.is_postgres() || !self.is_verbatim).collect::<Vec<_>>() {
            let what = format!("the default of {}", column.name);
            let Some(Fallback { expression, meaning }) = blueprint.defaults.get(&column.name) else { continue };
            let constant = |text| Value::parse(column.kind, text).ok().map(|value| engine.constant(&value));
            let expression = match meaning {
                _ if self.is_verbatim => Some(expression.clone()),
                Meaning::Counter if self.counts(column) => continue,
                Meaning::Counter => None,
                _ if self.is_same_engine() && self.is_postgres() => Some(expression.clone()),
                Meaning::Literal(text) => constant(text),
                Meaning::Now => Some(format!("current_timestamp({})", column.scale.unwrap_or(6))),
                Meaning::Other => None,
            };
            let alter = |expression| {
                format!("alter table {} alter {} set default ({expression})", self.path, engine.quote(&column.name))
            };
            match expression.map(alter) {
                Some(statement) => self.design.attempt(Phase::BeforeRows, what, statement),
                None => self.design.left_out.push(what),
            }
        }
    }

    fn indexes(&mut self) {
        for Index { name, is_unique, columns, definition } in &self.blueprint.indexes {
            let (what, unique) = (format!("index {name}"), if *is_unique { "unique " } else { "" });
            let part = |name: &String| {
                let column = &self.table.columns[self.table.position(name)?];
                let is_long =
                    matches!(column.kind, Kind::Text | Kind::Bytes) && column.length.is_none_or(|length| length > 191);
                let needs_prefix = !self.is_postgres() && is_long && self.indexed_characters(column).is_none();
                Some(self.engine.quote(name) + if needs_prefix { "(191)" } else { "" })
            };
            let statement = match columns.iter().map(part).collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty())
            {
                _ if self.is_verbatim && self.is_postgres() => Some(definition.clone()),
                _ if self.is_verbatim => Some(format!("alter table {} add {definition}", self.path)),
                parts => parts.map(|parts| {
                    format!("create {unique}index {} on {} ({})", self.name(name), self.path, parts.join(", "))
                }),
            };
            match statement {
                Some(statement) => self.design.attempt(Phase::Indexes, what, statement),
                None => self.design.left_out.push(what),
            }
        }
    }

    fn constraints(&mut self) {
        let Self { engine, blueprint, .. } = *self;
        for (name, definition) in &blueprint.checks {
            let statement = format!("alter table {} add constraint {} {definition}", self.path, self.name(name));
            match self.is_verbatim {
                true => self.design.attempt(Phase::Indexes, format!("check {name}"), statement),
                false => self.design.left_out.push(format!("check {name}")),
            }
        }
        for ForeignKey { name, columns, parent, parent_columns, actions } in &blueprint.foreign_keys {
            let (what, path, name) = (format!("foreign key {name}"), &self.path, self.name(name));
            let statement = format!(
                "alter table {path} add constraint {name} foreign key ({}) references {} ({}) {}{}",
                engine.quote_all(columns),
                engine.path_of(parent.0.as_deref(), &parent.1),
                engine.quote_all(parent_columns),
                if self.is_postgres() { actions } else { actions.split("deferrable").next().unwrap_or_default() },
                if self.is_postgres() { " not valid" } else { "" },
            );
            if self.is_postgres() {
                let validate = format!("alter table {path} validate constraint {name}");
                self.design.attempt(Phase::Validation, format!("the validation of {what}"), validate);
            }
            self.design.attempt(Phase::Constraints, what, statement);
        }
    }
}

fn postgres_type(column: &Column) -> String {
    match (column.kind, column.length, column.scale) {
        (Kind::Decimal, Some(digits), scale) => format!("numeric({digits}, {})", scale.unwrap_or_default()),
        (Kind::Decimal, ..) => "numeric".into(),
        (Kind::Text, Some(length @ 1..), _) => format!("varchar({length})"),
        (kind @ (Kind::Time | Kind::Timestamp | Kind::Instant), _, Some(scale)) => format!("{kind}({scale})"),
        (Kind::Float64, ..) => "double precision".into(),
        (Kind::Bytes, ..) => "bytea".into(),
        (Kind::Json, ..) => "jsonb".into(),
        (kind, ..) => kind.to_string(),
    }
}

/// Text compares byte for byte, so that two keys of the source never become one.
fn mysql_type(column: &Column, indexed_characters: Option<usize>) -> String {
    const EXACT: &str = "character set utf8mb4 collate utf8mb4_0900_bin";
    let most = indexed_characters.map(|most| most as u32);
    let short = column.length.filter(|&length| length <= most.unwrap_or(MYSQL_LONGEST_VARCHAR)).or(most);
    match (column.kind, column.length.zip(column.scale)) {
        (Kind::Decimal, Some((digits @ ..=65, scale @ 0..=30))) => format!("decimal({digits}, {scale})"),
        (Kind::Decimal, _) => "decimal(65, 27)".into(),
        (Kind::Text, _) => short.map_or(format!("longtext {EXACT}"), |length| format!("varchar({length}) {EXACT}")),
        (Kind::Bytes, _) => short.map_or("longblob".into(), |length| format!("varbinary({length})")),
        (Kind::Float32, _) => "float".into(),
        (Kind::Uuid, _) => format!("char(36) {EXACT}"),
        (Kind::Time, _) => format!("time({})", column.scale.unwrap_or(6)),
        // MySQL's own TIMESTAMP ends in 2038.
        (Kind::Timestamp | Kind::Instant, _) => format!("datetime({})", column.scale.unwrap_or(6)),
        (kind, _) => kind.to_string(),
    }
}

impl Sql {
    /// For a person to run.
    pub fn statement_to_add(&self, table: &Table, column: &Column, from: Engine) -> String {
        let kind = match self.is_postgres() {
            _ if from == self.engine && !column.native.declared.is_empty() => column.native.declared.clone(),
            true => postgres_type(column),
            false => mysql_type(column, None),
        };
        format!("ALTER TABLE {} ADD {} {kind}", self.engine.path(table), self.engine.quote(&column.name))
    }
}
