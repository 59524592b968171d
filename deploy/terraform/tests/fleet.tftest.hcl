mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111111111111:role/cartage-worker" }
  }
  mock_resource "aws_iam_instance_profile" {
    defaults = { arn = "arn:aws:iam::111111111111:instance-profile/cartage-worker" }
  }
  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123456789abcdef0" }
  }
}

variables {
  cluster          = "temporals://temporal.example:7233/moves"
  subnet_ids       = ["subnet-a", "subnet-b"]
  binary           = { bucket = "ops", key = "bin/cartage", sha256 = "0000000000000000000000000000000000000000000000000000000000000000" }
  sources          = [{ bucket = "old", prefix = "photos" }]
  target           = { bucket = "new" }
  jobs             = { bucket = "ops", prefix = "jobs/" }
  secret_variables = { TEMPORAL_API_KEY = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:temporal-AbCdEf" }
  environment      = { CARTAGE_OPTIONS = "--name \"a b\"" }
}

run "defaults" {
  assert {
    condition = toset(flatten([
      for s in jsondecode(aws_iam_role_policy.worker.policy).Statement : s.Resource if strcontains(join(" ", s.Action), "Delete")
      ])) == toset([
      "arn:aws:s3:::new/.cartage-tmp-*", "arn:aws:s3:::new/*/.cartage-tmp-*", "arn:aws:s3:::ops/jobs/*", "arn:aws:s3:::ops/jobs/*.cartage-tmp-*",
    ])
    error_message = "Workers may delete only in the jobs' folders, and their own temporary objects."
  }
  assert {
    condition = toset(flatten([
      for s in jsondecode(aws_iam_role_policy.worker.policy).Statement : s.Action if contains(s.Resource, "arn:aws:s3:::old/photos/*")
    ])) == toset(["s3:GetObject", "s3:GetObjectTagging"])
    error_message = "The source is only read."
  }
  assert {
    condition = alltrue([
      for s in jsondecode(aws_iam_role_policy.worker.policy).Statement : !contains(s.Resource, "*") && !strcontains(join(" ", s.Action), "*")
    ])
    error_message = "Every statement names its actions and resources."
  }
  assert {
    condition = alltrue([
      for s in jsondecode(output.target_bucket_policy).Statement :
      s.Principal.AWS == output.role_arn && alltrue([for arn in s.Resource : startswith(arn, "arn:aws:s3:::new")])
    ])
    error_message = "The other account admits this role alone, to the target alone."
  }
  assert {
    condition     = length(aws_security_group.workers.ingress) == 0 && toset(aws_security_group.workers.egress[*].to_port) == toset([443, 7233])
    error_message = "Nothing comes in, and only HTTPS and Temporal go out."
  }
  assert {
    condition     = length(base64decode(aws_launch_template.workers.user_data)) < 16000
    error_message = "EC2 takes 16 KiB of user data."
  }
  assert {
    condition     = strcontains(yamldecode(base64decode(aws_launch_template.workers.user_data)).write_files[0].content, "CARTAGE_OPTIONS=\"--name \\\"a b\\\"\"\n")
    error_message = "Variables are quoted for systemd."
  }
}

run "moving_versions_with_keys" {
  variables {
    sources      = [{ bucket = "old", delete = true }, { bucket = "kept" }]
    target       = { bucket = "new", prefix = "/archive/", kms_key_arn = "arn:aws:kms:eu-west-1:222222222222:key/k" }
    all_versions = true
  }
  assert {
    condition = toset(flatten([
      for s in jsondecode(aws_iam_role_policy.worker.policy).Statement :
      [for arn in s.Resource : arn if !strcontains(arn, ".cartage-tmp-")] if contains(s.Action, "s3:DeleteObjectVersion")
    ])) == toset(["arn:aws:s3:::old/*"])
    error_message = "Only the source that asks for it can lose versions."
  }
  assert {
    condition     = strcontains(output.target_bucket_policy, "\"arn:aws:s3:::new/archive/*\"") && jsondecode(output.target_key_statement).Principal.AWS == output.role_arn
    error_message = "The other account is told of the prefix and the key."
  }
}

run "no_side_on_aws" {
  variables {
    sources = []
    target  = null
  }
  assert {
    condition     = output.target_bucket_policy == null && output.target_key_statement == null
    error_message = "There is nothing for another account to apply."
  }
}

run "secrets_stay_out_of_state" {
  command = plan
  variables {
    secret_files = { TEMPORAL_TLS_CLIENT_KEY_PATH = "not an ARN" }
    environment  = { TEMPORAL_API_KEY = "dummy" }
  }
  expect_failures = [var.secret_files, var.environment]
}

run "an_api_key_needs_tls" {
  command = plan
  variables {
    cluster = "temporal://temporal.example:7233/moves"
  }
  expect_failures = [var.cluster]
}

run "one_subnet_is_refused" {
  command = plan
  variables {
    subnet_ids = ["subnet-a"]
  }
  expect_failures = [var.subnet_ids]
}
