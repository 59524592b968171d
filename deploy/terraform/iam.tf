# The actions are those of "Permissions" in docs/stores.md.
# Listing is granted on whole buckets, since S3 answers 403 for a missing key to an identity that may not list.

locals {
  s3      = "arn:${data.aws_partition.this.partition}:s3:::"
  targets = var.target == null ? [] : [var.target]
  secrets = distinct(concat(values(var.secret_variables), values(var.secret_files)))

  # Each ends in a slash, so that the prefix "photos" does not take in "photos-private".
  source_roots = [for s in var.sources : "${local.s3}${trimsuffix("${s.bucket}/${trim(s.prefix, "/")}", "/")}/"]
  target_roots = [for t in local.targets : "${local.s3}${trimsuffix("${t.bucket}/${trim(t.prefix, "/")}", "/")}/"]
  jobs_root    = "${local.s3}${var.jobs.bucket}/${trim(var.jobs.prefix, "/")}/"

  list_versions = var.all_versions ? ["s3:GetBucketVersioning", "s3:ListBucketVersions"] : []
  read_versions = var.all_versions ? ["s3:GetObjectVersion", "s3:GetObjectVersionTagging", "s3:GetObjectRetention", "s3:GetObjectLegalHold"] : []
  lock_versions = var.all_versions ? ["s3:PutObjectRetention", "s3:PutObjectLegalHold"] : []
  list_uploads  = ["s3:ListBucket", "s3:ListBucketMultipartUploads"]
  write         = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
  use_key       = ["kms:Decrypt", "kms:GenerateDataKey"]

  source_grants = flatten([for i, s in var.sources : [
    {
      Action   = distinct(concat(["s3:ListBucket"], local.list_versions, s.delete ? ["s3:GetBucketVersioning", "s3:ListBucketVersions"] : []))
      Resource = ["${local.s3}${s.bucket}"]
    },
    {
      Action = concat(
        ["s3:GetObject", "s3:GetObjectTagging"],
        local.read_versions,
        s.restore ? ["s3:RestoreObject"] : [],
        # A release takes back a delete marker that hid a newer version.
        s.delete ? ["s3:DeleteObject", "s3:DeleteObjectVersion"] : [],
      )
      Resource = ["${local.source_roots[i]}*"]
    },
  ]])

  target_grants = flatten([for i, t in local.targets : [
    {
      Action   = concat(local.list_uploads, local.list_versions)
      Resource = ["${local.s3}${t.bucket}"]
    },
    {
      Action   = concat(local.write, ["s3:PutObjectTagging"], local.read_versions, local.lock_versions, t.delete ? ["s3:DeleteObject"] : [])
      Resource = ["${local.target_roots[i]}*"]
    },
    {
      Action   = ["s3:DeleteObject", "s3:DeleteObjectVersion"]
      Resource = ["${local.target_roots[i]}.cartage-tmp-*", "${local.target_roots[i]}*/.cartage-tmp-*"]
    },
  ]])

  other_grants = [
    { Action = local.list_uploads, Resource = ["${local.s3}${var.jobs.bucket}"] },
    { Action = concat(local.write, ["s3:DeleteObject"]), Resource = ["${local.jobs_root}*"] },
    { Action = ["s3:DeleteObjectVersion"], Resource = ["${local.jobs_root}*.cartage-tmp-*"] },
    { Action = ["s3:GetObject"], Resource = ["${local.s3}${var.binary.bucket}/${var.binary.key}"] },
    { Action = ["secretsmanager:GetSecretValue"], Resource = local.secrets },
    { Action = ["kms:Decrypt"], Resource = compact(concat(var.sources[*].kms_key_arn, [var.secrets_kms_key_arn])) },
    { Action = local.use_key, Resource = compact(concat(local.targets[*].kms_key_arn, [var.jobs.kms_key_arn])) },
  ]
}

resource "aws_iam_role" "worker" {
  name = "${var.name}-worker"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "worker" {
  name = "cartage"
  role = aws_iam_role.worker.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for grant in concat(local.source_grants, local.target_grants, local.other_grants) :
      merge(grant, { Effect = "Allow" }) if length(grant.Resource) > 0
    ]
  })
}

resource "aws_iam_instance_profile" "worker" {
  name = aws_iam_role.worker.name
  role = aws_iam_role.worker.name
}
