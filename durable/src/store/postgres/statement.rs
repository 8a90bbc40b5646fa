//! SQL with typed parameters, which needs no prepared statement and so passes through a pooler.

use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{GenericClient, Row};

pub(crate) struct Statement<'a> {
    sql: &'static str,
    parameters: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
}

impl<'a> Statement<'a> {
    pub fn new(sql: &'static str) -> Self {
        Self { sql, parameters: Vec::new() }
    }

    pub fn bind(mut self, sql_type: Type, value: impl ToSql + Send + Sync + 'a) -> Self {
        self.parameters.push((Box::new(value), sql_type));
        self
    }

    /// Binds one column of a batch, as an array.
    pub fn bind_column<T: ToSql + Send + Sync + 'a>(
        self,
        sql_type: Type,
        values: impl Iterator<Item = T>,
    ) -> Self {
        self.bind(sql_type, values.collect::<Vec<_>>())
    }

    pub async fn run(
        &self,
        client: &impl GenericClient,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let parameters = self.parameters.iter();
        let parameters: Vec<_> =
            parameters.map(|(value, sql_type)| (&**value as _, sql_type.clone())).collect();
        client.query_typed(self.sql, &parameters).await
    }
}
