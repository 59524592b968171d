//! A table in a stand-in for DynamoDB, reached by its protocol.

use serde_json::{Value, json};

use crate::{
    ACCESS_KEY, Service,
    http::{Request, send},
};

#[derive(Clone)]
pub struct DynamoTable {
    pub endpoint: String,
    pub name: String,
}

impl std::fmt::Display for DynamoTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "dynamodb://{}", self.name)
    }
}

impl DynamoTable {
    /// A name that no table has yet.
    pub fn named(service: Service) -> Self {
        Self { endpoint: service.endpoint(), name: format!("t{:012x}", fastrand::u64(..1 << 48)) }
    }

    /// `key` has each part's name and type. It has a stream where the stand-in has those.
    pub fn create(service: Service, key: &[(&str, &str)]) -> Self {
        let table = Self::named(service);
        let request = json!({
            "BillingMode": "PAY_PER_REQUEST",
            "StreamSpecification": { "StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES" },
            "KeySchema": Vec::from_iter(key.iter().zip(["HASH", "RANGE"]).map(|(part, role)| json!({ "AttributeName": part.0, "KeyType": role }))),
            "AttributeDefinitions": Vec::from_iter(key.iter().map(|part| json!({ "AttributeName": part.0, "AttributeType": part.1 }))),
        });
        table.call("CreateTable", request);
        while table.call("DescribeTable", json!({}))["Table"]["TableStatus"] != "ACTIVE" {}
        table
    }

    /// Neither stand-in checks the signature.
    pub fn call(&self, operation: &str, mut body: Value) -> Value {
        body["TableName"] = self.name.as_str().into();
        let credential = format!(
            "AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/20260101/us-east-1/dynamodb/aws4_request, SignedHeaders=host, Signature=0"
        );
        let mut request = Request::new("POST", "/")
            .with("content-type", "application/x-amz-json-1.0")
            .with("x-amz-target", &format!("DynamoDB_20120810.{operation}"))
            .with("x-amz-date", "20260101T000000Z")
            .with("authorization", &credential);
        request.body = body.to_string().into();
        let response = send(&self.endpoint, &request);
        assert_eq!(response.status, 200, "{operation}: {}", response.text());
        serde_json::from_str(&response.text()).unwrap()
    }

    pub fn put(&self, item: Value) {
        self.call("PutItem", json!({ "Item": item }));
    }

    /// Every item, with its fields and itself in order.
    pub fn items(&self) -> Vec<Value> {
        let (mut items, mut request) = (Vec::new(), json!({}));
        loop {
            let mut page = self.call("Scan", request);
            items.append(page["Items"].as_array_mut().unwrap());
            if page["LastEvaluatedKey"].is_null() {
                items.iter_mut().for_each(Value::sort_all_objects);
                items.sort_by_key(Value::to_string);
                return items;
            }
            request = json!({ "ExclusiveStartKey": page["LastEvaluatedKey"] });
        }
    }
}
