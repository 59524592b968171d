locals {
  allow_worker = { Effect = "Allow", Principal = { AWS = aws_iam_role.worker.arn } }
}

output "group_name" {
  description = "The Auto Scaling group."
  value       = aws_autoscaling_group.workers.name
}

output "role_arn" {
  description = "The workers' role."
  value       = aws_iam_role.worker.arn
}

output "security_group_id" {
  description = "The workers' security group, for Temporal's own to admit."
  value       = aws_security_group.workers.id
}

output "target_bucket_policy" {
  description = "What the target's owner must add to the bucket's policy, if that is another account."
  value = var.target == null ? null : jsonencode({
    Version   = "2012-10-17"
    Statement = [for grant in local.target_grants : merge(grant, local.allow_worker)]
  })
}

output "target_key_statement" {
  description = "What that owner must add to the policy of the target's KMS key, if it has one."
  value       = length(compact(local.targets[*].kms_key_arn)) == 0 ? null : jsonencode(merge(local.allow_worker, { Action = local.use_key, Resource = "*" }))
}
